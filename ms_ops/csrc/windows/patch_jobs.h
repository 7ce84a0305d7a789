// Windows over several axes, with padding and dilation. Like jobs.h, this holds data and no code.
#pragma once

#include <cstdint>

namespace ms_ops {

enum class DType;

constexpr int kMostPatchAxes = 8;

// An axis with no windows of its own has one tap, and a step of 1.
struct PatchAxis {
  std::int64_t length, size, step, dilation, before, windows;
  // In items: from one position of the signal to the next, and likewise in the patches.
  std::int64_t signal_stride, window_stride, tap_stride;
  // A tile has this many windows or, for the adjoint, steps of the signal.
  std::int64_t tile, tiles;
  // The positions of a tile's box, and the items between two of them in one phase.
  std::int64_t extent, box_stride;
};

// What lies side by side in the patches, and so how they are moved.
enum class PatchOrder {
  kColumns,     // the windows of one tap. The axes are the planes and three spatial ones.
  kRuns,        // the taps of a window, in runs that lie side by side in the signal too
  kTransposed,  // the taps of a window, in any other case
};

// A tile works in a box: a part of the padded signal that is small enough for the cache. Along its
// last axis, a box is split into one phase for each remainder of the step. So one tap of a row of
// windows is always contiguous, and no loop has to test for padding.
struct PatchJob {
  const void* source;
  void* result;
  DType dtype;
  int item_bytes, rank;
  PatchOrder order;
  PatchAxis axes[kMostPatchAxes];
  // The items at one position of the last axis.
  std::int64_t inner;
  std::int64_t signal_items, patch_items;
  std::int64_t phases, phase_items;
  // Where each tap lies in a box, counted from its window.
  std::int64_t taps;
  const std::int64_t* tap_places;
  // For the adjoint of kTransposed: when each tap is added. The places are then in that order.
  const std::int64_t* tap_turns;
  // For kTransposed: the items of a row of windows that are taken at a time.
  std::int64_t batch;
  // A thread's scratch is two boxes and two blocks, each of this size.
  std::int64_t box_bytes, block_bytes;
  // For a mean: how many windows cover each position of each axis.
  const double* coverage[kMostPatchAxes];
  bool stream;
};

struct PatchLoops {
  void (*take)(const PatchJob&, std::int64_t first_tile, std::int64_t end_tile, char* scratch);
  void (*add)(const PatchJob&, std::int64_t first_tile, std::int64_t end_tile, char* scratch);
  // For windows that lie so far out in the padding that a box would dwarf the tensors.
  void (*take_one_by_one)(const PatchJob&);
  void (*add_one_by_one)(const PatchJob&, char* zeroed_sums);
};

}  // namespace ms_ops
