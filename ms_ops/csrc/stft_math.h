// Two formulas that the entry points and the vector loops share. Each file gets its own copy, so
// that no instruction set's code is called on another's CPU.
#pragma once

#include "stft_jobs.h"

namespace ms_ops {
namespace {

// The sample that padding repeats at a position outside [0, length), or -1 for a zero.
inline int64_t padded_from(Padding padding, int64_t position, int64_t length) {
  const bool before = position < 0;
  switch (padding) {
    case Padding::kReflect:
      return before ? -position : 2 * (length - 1) - position;
    case Padding::kReplicate:
      return before ? 0 : length - 1;
    case Padding::kCircular:
      return before ? position + length : position - length;
    default:
      return -1;
  }
}

// Turns squared magnitudes into magnitudes to `power`. A negative power of 0 counts as 0, and so
// does that of a subnormal, which would overflow.
template <class T> inline void raise_squares(T* squares, int64_t count, double power) {
  constexpr T kLeastNormal = sizeof(T) == 4 ? __FLT_MIN__ : __DBL_MIN__;
  const auto each = [&](auto function) {
    for (int64_t at = 0; at < count; ++at) squares[at] = function(squares[at]);
  };
  const auto root = [](T x) -> T {
    return sizeof(T) == 4 ? __builtin_sqrtf(x) : __builtin_sqrt(x);
  };
  if (power == 2) return;
  if (power == 1) return each(root);
  if (power == -1) return each([&](T x) { return x < kLeastNormal ? 0 : 1 / root(x); });
  each([&](T x) -> T { return power < 0 && x < kLeastNormal ? 0 : __builtin_pow(x, power / 2); });
}

}  // namespace
}  // namespace ms_ops
