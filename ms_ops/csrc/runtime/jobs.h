// Plain descriptions of checked work, handed from the entry points to the vector loops.
// This header is compiled for every instruction set, so it holds data and no code.
#pragma once

#include <cstdint>

#include "spectra/stft_jobs.h"
#include "windows/patch_jobs.h"

namespace ms_ops {

using std::int64_t;

enum class DType { kFloat16, kBFloat16, kFloat32, kFloat64, kInt32, kInt64, kInt8, kUInt8, kOther };

// The most bytes that a tile may hand to the output writer at once.
constexpr int64_t kTileBytes = 16384;
// The most accumulators in a tile of unfold_grad.
constexpr int64_t kTileSums = 8192;

// The signal is (outer, length, inner); its windows are (outer, windows, inner, size).
struct WindowJob {
  const void* source;
  void* result;
  DType dtype;
  int item_bytes;
  int64_t outer, length, inner, windows, size, step;
  // Work is cut into tiles of rows x columns, numbered row-major within each slab,
  // or else down one strip of columns after another.
  int64_t tile_rows, tile_columns, row_tiles, column_tiles;
  bool in_strips;
  // The rows of one window do not stay in the second cache until the next window.
  bool long_rows;
  // There are so few inner positions that a tile takes them all.
  bool narrow;
  bool stream;
};

constexpr int kMaxRank = 8;

// Broadcast operands, with neighbouring axes merged where both allow it.
struct MaskJob {
  const void *x, *y;
  void* result;
  int item_bytes;
  // x is positive exactly when its bits, as an unsigned number, lie in [1, largest].
  std::uint64_t largest;
  int rank;
  int64_t shape[kMaxRank], x_strides[kMaxRank], y_strides[kMaxRank];
  bool stream;
};

// A table (batch, table_rows, channels) and a list (batch, list_rows, channels), joined by
// `fan` indices for each list row. Weights have the accumulator's type, one for each index.
struct RowJob {
  const void *table, *list, *indices, *weights;
  void* result;
  DType dtype;
  int item_bytes;
  bool wide_indices;
  int64_t batch, table_rows, list_rows, channels, fan;
  bool stream;
};

constexpr int kBranch = 16;
constexpr int kMaxDepth = 8;

// Point numbers are as wide as the coordinates, so that both fill the same vector lanes.
template <class T> struct IdOf {
  using type = std::int32_t;
};
template <> struct IdOf<double> {
  using type = std::int64_t;
};
template <class T> using Id = typename IdOf<T>::type;
constexpr std::int32_t kNoPoint = INT32_MAX;

// Unused lanes hold NaN, which fails every comparison.
template <class T> struct alignas(64) Leaf {
  T position[3][kBranch];
  Id<T> id[kBranch];
};

// The bounding box and lowest point number of each child. Unused lanes hold an inverted box.
template <class T> struct alignas(64) Node {
  T low[3][kBranch], high[3][kBranch];
  Id<T> id[kBranch];
};

// levels[0][n] bounds leaves 16n..16n+15, levels[1][n] bounds those nodes, and so on up.
template <class T> struct Cloud {
  const Leaf<T>* ordered;  // every point, in index order
  int64_t ordered_count;
  const Leaf<T>* leaves;  // finite points, in spatial order
  int64_t leaf_count;
  const Node<T>* levels[kMaxDepth];
  int64_t level_counts[kMaxDepth];
  int depth;  // 0 when there is no tree
};

template <class T> struct SearchJob {
  Cloud<T> cloud;
  const T* queries;
  const std::int32_t* order;  // in which to take the queries; null for their own
  int64_t slots, scratch_items;
  std::int32_t* indices;
  T* distances;          // nearest neighbours only
  std::int32_t* counts;  // balls only
  T limit;               // balls only: a hit has a squared distance below this
  int64_t hit_budget;    // balls only: past this many hits, scanning in index order is cheaper
};

template <class T> struct SampleJob {
  Cloud<T> cloud;
  const T* points;
  int64_t start, samples;
  std::int32_t* indices;
};

// For each of 16 points or subtrees: the largest distance to the samples, and which point has it.
template <class T> struct alignas(64) Farthest {
  T distance[kBranch];
  Id<T> id[kBranch];
};

template <class T> struct Neighbour {
  T distance;
  std::int32_t id;
};

// Above three dimensions there is no tree. A cloud is panels of points, and each panel holds one
// row for each axis. Unused lanes, and points that are not finite, hold NaN.
constexpr int kPanel = 2 * kBranch;
// The queries that share a panel while it is in the first cache.
constexpr int kQueryTile = 64;

template <class T> struct Panels {
  const T* items;  // (count, axes, kPanel)
  int64_t count, axes;
};

constexpr int kPacketSlots = 3;

template <class T> struct SearchLoops {
  void (*nearest)(const SearchJob<T>&, int64_t begin, int64_t end, Neighbour<T>* scratch);
  void (*ball)(const SearchJob<T>&, int64_t begin, int64_t end, std::int32_t* scratch);
  void (*sample)(const SampleJob<T>&, Farthest<T>* scratch);
  // For at most kPacketSlots neighbours: each query's nearest leaf, and a search from there.
  void (*homes)(const SearchJob<T>&, int64_t begin, int64_t end, std::int32_t* homes);
  void (*nearest_in_packets)(const SearchJob<T>&, int64_t begin, int64_t end,
                             const std::int32_t* homes);
  // The first three by brute force, which takes at most kQueryTile queries at a time.
  void (*nearest_in_panels)(const SearchJob<T>&, Panels<T>, int64_t begin, int64_t end,
                            Neighbour<T>* scratch);
  void (*ball_in_panels)(const SearchJob<T>&, Panels<T>, int64_t begin, int64_t end, std::int32_t*);
  void (*sample_panels)(const SampleJob<T>&, Panels<T>, Farthest<T>* scratch);
  // The queries are the `count` points themselves. Each needs its scratch, and one of `bounds`.
  void (*nearest_among_themselves)(const SearchJob<T>&, Panels<T>, int64_t count,
                                   Neighbour<T>* scratch, T* bounds);
};

// One instruction set's loops. None allocates or throws.
struct Loops {
  const char* name;
  int vector_bytes;
  void (*unfold)(const WindowJob&, int64_t first_tile, int64_t end_tile);
  void (*unfold_grad)(const WindowJob&, int64_t first_tile, int64_t end_tile);
  void (*mask)(const MaskJob&, int64_t begin, int64_t end);
  void (*gather)(const RowJob&, int64_t first_row, int64_t end_row);
  void (*interpolate)(const RowJob&, int64_t first_row, int64_t end_row);
  void (*dot)(const RowJob&, int64_t first_row, int64_t end_row);
  void (*scatter)(const RowJob&, int64_t cloud, int64_t first_row, int64_t end_row, void* scratch);
  PatchLoops patches;
  SearchLoops<float> search32;
  SearchLoops<double> search64;
  StftLoops<float> stft32;
  StftLoops<double> stft64;
};

}  // namespace ms_ops
