// The tiles of a PatchJob, and the phases of their boxes.
#pragma once

#include "windows/loops/unfold.h"

namespace ms_ops {
namespace {

// A block of places that lie both in a box and in a tensor, the signal or the patches.
struct Region {
  int64_t in_box = 0, in_tensor = 0;
  int64_t counts[kMostPatchAxes], box_strides[kMostPatchAxes], strides[kMostPatchAxes];
  bool is_empty = false;

  void set(int axis, int64_t count, int64_t box_stride, int64_t stride) {
    counts[axis] = count, box_strides[axis] = box_stride, strides[axis] = stride;
    is_empty |= count <= 0;
  }

  // Calls body(place in the box, place in the tensor) for each index of the first `axes` axes.
  template <class Body> MS_OPS_INLINE void each(int axes, Body body) const {
    if (is_empty) return;
    int64_t index[kMostPatchAxes] = {}, boxed = in_box, place = in_tensor;
    for (int axis = 0; axis >= 0;) {
      body(boxed, place);
      for (axis = axes - 1; axis >= 0; --axis) {
        boxed += box_strides[axis], place += strides[axis];
        if (++index[axis] < counts[axis]) break;
        boxed -= counts[axis] * box_strides[axis], place -= counts[axis] * strides[axis];
        index[axis] = 0;
      }
    }
  }
};

struct PatchTile {
  PatchTile(const PatchJob& job, int64_t number, bool is_adjoint) {
    for (int a = job.rank - 1; a >= 0; number /= job.axes[a--].tiles) {
      const PatchAxis& axis = job.axes[a];
      const int64_t span = (axis.size - 1) * axis.dilation + 1;
      int64_t first = number % axis.tiles * axis.tile, end = first + axis.tile, low, high;
      if (is_adjoint) {
        low = first * axis.step, high = lesser(end * axis.step, axis.length);
        first = greater<int64_t>(low + axis.before - greater(span, axis.step) + axis.step, 0);
        first /= axis.step;
        end = lesser((high - 1 + axis.before) / axis.step + 1, axis.windows);
      } else {
        end = lesser(end, axis.windows);
        low = first * axis.step - axis.before, high = (end - 1) * axis.step - axis.before + span;
        is_padded |= low < 0 || high > axis.length;
        low = lesser(greater<int64_t>(low, 0), axis.length), high = lesser(high, axis.length);
      }
      const bool is_last = a == job.rank - 1;
      const int64_t unsplit = is_last ? job.inner : axis.box_stride * job.phases;
      starts[a] = low;
      signal.in_box += (low - (first * axis.step - axis.before)) * unsplit;
      signal.in_tensor += low * axis.signal_stride;
      signal.set(a, high - low, unsplit, axis.signal_stride);
      windows.in_tensor += first * axis.window_stride;
      windows.set(a, end - first, axis.step * axis.box_stride / (is_last ? job.phases : 1),
                  axis.window_stride);
    }
  }

  // `signal` is of the box before it is split, and `windows` of its first phase.
  Region signal, windows;
  int64_t starts[kMostPatchAxes];
  bool is_padded = false;
};

template <class T> void split_phases(T* to, const T* from, const PatchJob& job) {
  const int64_t items = job.phase_items, inner = job.inner;
  if (inner > 1) {
    for (int64_t phase = 0; phase < job.phases; ++phase)
      copy_windows(to + phase * items, from + phase * inner, items / inner, inner,
                   job.phases * inner);
  } else if (job.phases == 2) {
    constexpr std::make_integer_sequence<int, kLanes<T>> kAll;
    for (int64_t at = 0; at < items; at += kLanes<T>) {
      const auto a = load_lanes(from + 2 * at), b = load_lanes(from + 2 * at + kLanes<T>);
      store(to + at, every_other<0>(a, b, kAll));
      store(to + items + at, every_other<1>(a, b, kAll));
    }
  } else {
    spread_columns(from, items, job.phases, [=](int64_t phase) { return to + phase * items; });
  }
}

template <class T> void merge_phases(T* to, const T* from, const PatchJob& job) {
  const int64_t items = job.phase_items, inner = job.inner;
  if (inner > 1) {
    for (int64_t at = 0; at < items; at += inner)
      copy_windows(to + at * job.phases, from + at, job.phases, inner, items);
  } else if (job.phases == 2) {
    constexpr std::make_integer_sequence<int, kLanes<T>> kAll;
    for (int64_t at = 0; at < items; at += kLanes<T>) {
      const auto a = load_lanes(from + at), b = load_lanes(from + items + at);
      store(to + 2 * at, zip<kLanes<T>, 0>(a, b, kAll));
      store(to + 2 * at + kLanes<T>, zip<kLanes<T>, 1>(a, b, kAll));
    }
  } else if (job.phases <= 4) {
    transpose(to, from, {1, 0, job.phases, items, items});
  } else {
    transpose_squares(to, job.phases, items, [=](int64_t phase) { return from + phase * items; });
  }
}

// Calls body(place in the patches, place in the signal or -1 for padding), in the patches' order.
template <class Body> void each_tap(const PatchJob& job, Body body) {
  const PatchAxis& last = job.axes[job.rank - 1];
  for (int64_t at = 0; at < job.patch_items; ++at) {
    int64_t place = job.inner > 1 ? at / (last.window_stride / job.inner) % job.inner : 0;
    for (int a = 0; a < job.rank && place >= 0; ++a) {
      const PatchAxis& axis = job.axes[a];
      const int64_t position = at / axis.window_stride % axis.windows * axis.step +
                               at / axis.tap_stride % axis.size * axis.dilation - axis.before;
      place = position < 0 || position >= axis.length ? -1 : place + position * axis.signal_stride;
    }
    body(at, place);
  }
}

}  // namespace
}  // namespace ms_ops
