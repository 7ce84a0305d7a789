// Lays out a PatchJob: its axes, its tiles and their boxes. The choices affect speed, never a
// result.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "runtime/abi.h"
#include "runtime/machine.h"
#include "runtime/threads.h"

namespace ms_ops {

// The windows along one axis of a signal.
struct Slide {
  size_t axis;
  int64_t size, step, dilation, before, windows;
};

inline int64_t span_of(const PatchAxis& axis) { return (axis.size - 1) * axis.dilation + 1; }

class PatchPlan {
 public:
  // Neither the signal nor the patches are empty.
  PatchPlan(const Shape& signal, const std::vector<Slide>& slides, bool as_columns, bool is_adjoint,
            int item_bytes)
      : is_adjoint_(is_adjoint), box_item_(is_adjoint ? std::max(item_bytes, 4) : item_bytes) {
    job.item_bytes = item_bytes;
    lay_out_axes(signal, slides, as_columns);
    choose_tiles();
    has_boxes = box_items() <= 4.0 * (job.signal_items + job.patch_items) + kAnyBox;
    if (has_boxes) lay_out_box();
  }
  PatchPlan(const PatchPlan&) = delete;

  void count_coverage() {
    for (int a = 0; a < job.rank; ++a) {
      const PatchAxis& axis = job.axes[a];
      std::vector<double>& counts = coverage_[a];
      counts.resize(a ? axis.length : 1);
      for (int64_t window = 0; a && window < axis.windows; ++window) {
        for (int64_t tap = 0; tap < axis.size; ++tap) {
          const int64_t position = window * axis.step + tap * axis.dilation - axis.before;
          if (position >= 0 && position < axis.length) ++counts[position];
        }
      }
      job.coverage[a] = counts.data();
    }
  }

  PatchJob job{};
  int64_t tiles = 1;
  bool has_boxes;

 private:
  // So many items after the last windowed axis fill vectors by themselves.
  static constexpr int64_t kManyInner = 32;
  // Shorter runs of taps are transposed instead. Sums lose more by short runs, which overlap.
  static constexpr int64_t kShortestRunBytes = 16, kShortestSummedRun = 6;
  // A transposed block and its source stay in the first cache.
  static constexpr int64_t kBlockBytes = 4096;
  // A row of a tile is cut no shorter than this, nor one tap's stretch of the columns.
  static constexpr int64_t kStretchBytes = 4096;
  static constexpr int64_t kAnyBox = 1 << 20, kLine = 64, kEnoughTiles = 8;

  void lay_out_axes(const Shape& signal, const std::vector<Slide>& slides, bool as_columns) {
    std::vector<PatchAxis> axes;
    const auto plain = [](int64_t length) {
      return PatchAxis{length, 1, 1, 1, 0, length, 1, 1, 1, 1, 1, 1, 1};
    };
    int64_t between = 1;
    job.taps = 1;
    for (const Slide& slide : slides) job.taps *= slide.size;
    for (size_t a = 0; a < signal.size(); ++a) {
      const auto slide = std::find_if(slides.begin(), slides.end(),
                                      [&](const Slide& one) { return one.axis == a; });
      if (slide == slides.end()) {
        between *= signal[a];
        continue;
      }
      if (between > 1 || axes.empty()) axes.push_back(plain(std::exchange(between, 1)));
      if (as_columns && axes.size() == 1) axes.resize(4 - slides.size(), plain(1));
      PatchAxis axis = plain(signal[a]);
      axis.size = slide->size, axis.before = slide->before, axis.windows = slide->windows;
      axis.step = slide->windows > 1 ? slide->step : 1;
      axis.dilation = slide->size > 1 ? slide->dilation : 1;
      for (auto later = slide + 1; later != slides.end(); ++later) axis.tap_stride *= later->size;
      axes.push_back(axis);
    }
    if (between >= kManyInner) axes.push_back(plain(std::exchange(between, 1)));
    job.inner = job.signal_items = between;
    job.rank = int(axes.size());
    job.patch_items = as_columns ? 1 : job.taps * job.inner;
    for (int a = job.rank - 1; a >= 0; --a) {
      if (as_columns && a == 0) {
        for (PatchAxis& axis : axes) axis.tap_stride *= job.patch_items;
        job.patch_items *= job.taps;
      }
      axes[a].signal_stride = std::exchange(job.signal_items, job.signal_items * axes[a].length);
      axes[a].window_stride = std::exchange(job.patch_items, job.patch_items * axes[a].windows);
    }
    std::copy(axes.begin(), axes.end(), job.axes);
    const PatchAxis& last = axes.back();
    const bool is_long = is_adjoint_
                             ? last.size >= kShortestSummedRun || last.step >= 4
                             : last.size * job.item_bytes >= kShortestRunBytes || job.taps < 6;
    const bool has_runs = job.inner == 1 && last.dilation == 1 && last.tap_stride == 1 && is_long;
    job.order = as_columns ? PatchOrder::kColumns
                : has_runs ? PatchOrder::kRuns
                           : PatchOrder::kTransposed;
    job.phases = job.order == PatchOrder::kRuns ? 1 : last.step;
  }

  int64_t units_of(const PatchAxis& axis) const {
    return is_adjoint_ ? ceil_div(axis.length, axis.step) : axis.windows;
  }

  int64_t extent_of(const PatchAxis& axis) const {
    const int64_t span = span_of(axis), step = axis.step;
    if (!is_adjoint_) return (axis.tile - 1) * step + span;
    // A box starts with the first window that reaches into its tile, or the last one before a gap.
    const int64_t offset = axis.before % step;
    const int64_t lead = (std::max(span, step) - 1 - offset) / step * step + offset;
    const int64_t end = (axis.tile * step - 1 + offset) / step * step - offset + span;
    const int64_t whole = std::max(axis.before + axis.length, (axis.windows - 1) * step + span);
    return std::min(lead + std::max(axis.tile * step, end), whole);
  }

  double box_items() const {
    double items = double(job.inner);
    for (int a = 0; a < job.rank; ++a) items *= double(extent_of(job.axes[a]));
    return items;
  }

  // Windows across a border are read twice, so an axis is cut into short tiles only when it must.
  void choose_tiles() {
    for (int a = 0; a < job.rank; ++a) job.axes[a].tile = units_of(job.axes[a]);
    const double moved = double(job.signal_items + job.patch_items) * job.item_bytes;
    const double share = moved > 4 * kTaskBytes ? box_items() * box_item_ / kEnoughTiles : moved;
    const double cache = double(cache_bytes(2)) / (job.phases > 1 ? 2 : 1);
    const struct {
      double bytes;
      int64_t overlaps, stretch;
    } rounds[] = {{16384, 64, 64 * kStretchBytes},
                  {cache / 2, is_adjoint_ ? 16 : 4, kStretchBytes},
                  {cache, 3, kStretchBytes / 4}};
    for (const auto& round : rounds) {
      for (int a = 0; a < job.rank; ++a) {
        PatchAxis& axis = job.axes[a];
        int64_t least = (span_of(axis) - 1) / axis.step;
        least = std::min(least, axis.tile) * round.overlaps;
        const int64_t unit = (a == job.rank - 1 ? job.inner : axis.window_stride) * job.item_bytes;
        if (a == job.rank - 1 || (job.order == PatchOrder::kColumns && a > 0))
          least = std::max(least, (a == job.rank - 1 ? round.stretch / 4 : round.stretch) / unit);
        while (axis.tile > 1 && axis.tile >= 2 * least - 1 &&
               box_items() * box_item_ > std::min(round.bytes, share))
          axis.tile = ceil_div(axis.tile, 2);
      }
    }
    for (int a = 0; a < job.rank; ++a)
      tiles *= job.axes[a].tiles = ceil_div(units_of(job.axes[a]), job.axes[a].tile);
  }

  void lay_out_box() {
    const int last = job.rank - 1;
    const int64_t line = kLine / box_item_;
    int64_t items = job.inner;
    for (int a = last; a >= 0; --a) {
      PatchAxis& axis = job.axes[a];
      axis.extent = extent_of(axis);
      if (a == last) axis.extent = ceil_div(axis.extent, job.phases);
      // The sums of one row of the columns take whole vectors, which must not touch the next row.
      if (a == last && is_adjoint_ && job.order == PatchOrder::kColumns) {
        const int64_t windows = std::min(axis.windows, axis.extent);
        const int64_t vector = windows <= line / 2 ? line / 2 : line;
        axis.extent = std::max(axis.extent, ceil_div(windows, vector) * vector);
      }
      axis.box_stride = std::exchange(items, items * axis.extent);
    }
    // An odd number of lines keeps the phases in different sets of the cache.
    job.phase_items = (ceil_div(items / job.inner, line) | 1) * line * job.inner;
    job.box_bytes = job.phases * job.phase_items * box_item_ + 3 * kLine;
    places_.resize(job.taps);
    const int64_t column = job.order == PatchOrder::kColumns ? job.axes[last].tap_stride : 1;
    for (int a = 0; a <= last; ++a) {
      const PatchAxis& axis = job.axes[a];
      const int64_t phases = a == last ? job.phases : 1, repeats = axis.tap_stride / column;
      for (int64_t tap = 0; axis.size > 1 && tap < job.taps; ++tap) {
        const int64_t position = tap / repeats % axis.size * axis.dilation;
        places_[tap] += position % phases * job.phase_items + position / phases * axis.box_stride;
      }
    }
    job.tap_places = places_.data();
    if (job.order == PatchOrder::kTransposed) lay_out_blocks();
  }

  void lay_out_blocks() {
    const int64_t vector = is_adjoint_ ? kLine / job.item_bytes : 16, taps = job.taps;
    job.batch = std::max<int64_t>(kBlockBytes / (taps * job.item_bytes) / vector, 1) * vector;
    job.block_bytes = (ceil_div(job.batch * taps * job.item_bytes, kLine) + 2) * kLine;
    if (!is_adjoint_) return;
    // A later tap along a row meets each element in an earlier window, so it is added earlier. Taps
    // of other rows come between two of one row, whose sums would wait for each other.
    const PatchAxis& last = job.axes[job.rank - 1];
    const std::vector<int64_t> places = places_;
    for (int64_t tap = 0, repeats = last.tap_stride; tap < taps; ++tap) {
      const int64_t row = tap / repeats / last.size * repeats + tap % repeats;
      turns_.push_back((last.size - 1 - tap / repeats % last.size) * (taps / last.size) + row);
      places_[turns_.back()] = places[tap];
    }
    job.tap_turns = turns_.data();
  }

  bool is_adjoint_;
  int64_t box_item_;
  std::vector<int64_t> places_, turns_;
  std::vector<double> coverage_[kMostPatchAxes];
};

}  // namespace ms_ops
