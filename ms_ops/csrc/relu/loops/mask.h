// y where x is positive and +0 elsewhere, on the items' bits.
#pragma once

#include "runtime/loops/simd.h"

namespace ms_ops {
namespace {

// An operand that does not move is one item, repeated.
template <bool kXMoves, bool kYMoves, class T>
MS_OPS_INLINE void mask_run(const T* x, const T* y, T* to, int64_t count, T largest,
                            bool streaming) {
  constexpr int kStep = kLanes<T>;
  if (count < kStep) {
    for (int64_t at = 0; at < count; ++at) {
      to[at] = y[at * kYMoves] & T(-T(T(x[at * kXMoves] - 1) < largest));
    }
    return;
  }
  const Vec<T> first_x = splat(*x), first_y = splat(*y), bound = splat(largest);
  const auto masked = [&](int64_t at) {
    const Vec<T> sign = kXMoves ? load_lanes(x + at) : first_x;
    const Vec<T> value = kYMoves ? load_lanes(y + at) : first_y;
    return sign - 1 < bound ? value : Vec<T>{};
  };
  int64_t at = 0;
  if (streaming && count >= 64 * kStep) {
    store(to, masked(0));
    at = -reinterpret_cast<std::uintptr_t>(to) % kVectorBytes / sizeof(T);
    for (; at + kStep <= count; at += kStep) {
      if (kXMoves) prefetch<kToSecondCache>(x + at, kReadAhead);
      if (kYMoves) prefetch<kToSecondCache>(y + at, kReadAhead);
      stream(to + at, masked(at));
    }
  }
  for (; at + kStep <= count; at += kStep) store(to + at, masked(at));
  if (at < count) store(to + count - kStep, masked(count - kStep));
}

template <bool kXMoves, bool kYMoves, class T>
void mask_runs(const MaskJob job, int64_t begin, int64_t end) {
  int64_t position[kMaxRank], x = 0, y = 0;
  for (int64_t axis = 0, rest = begin; axis < job.rank; rest /= job.shape[axis++]) {
    position[axis] = rest % job.shape[axis];
    x += position[axis] * job.x_strides[axis];
    y += position[axis] * job.y_strides[axis];
  }
  while (begin < end) {
    int64_t moved = lesser(job.shape[0] - position[0], end - begin);
    mask_run<kXMoves, kYMoves>(static_cast<const T*>(job.x) + x, static_cast<const T*>(job.y) + y,
                               static_cast<T*>(job.result) + begin, moved, T(job.largest),
                               job.stream);
    begin += moved;
    for (int axis = 0; axis < job.rank; ++axis, moved = 1) {
      const bool wraps = position[axis] + moved == job.shape[axis];
      const int64_t change = wraps ? -position[axis] : moved;
      position[axis] += change;
      x += change * job.x_strides[axis];
      y += change * job.y_strides[axis];
      if (!wraps) break;
    }
  }
  finish_streaming();
}

void mask_range(const MaskJob& job, int64_t begin, int64_t end) {
  with_bits(job.item_bytes, [&](auto item) {
    using T = decltype(item);
    if (job.x_strides[0] == 0) return mask_runs<false, true, T>(job, begin, end);
    if (job.y_strides[0] == 0) return mask_runs<true, false, T>(job, begin, end);
    mask_runs<true, true, T>(job, begin, end);
  });
}

}  // namespace
}  // namespace ms_ops
