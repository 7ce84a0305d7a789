// Formulas that the entry points and the vector loops share. Each file gets its own copy, so
// that no instruction set's code is called on another's CPU.
#pragma once

#include "spectra/stft_jobs.h"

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

// Between these, a square has all its digits, and so has each power of it that a gradient needs.
template <class T> constexpr T kLeastSquare = sizeof(T) == 4 ? 0x1p-100 : 0x1p-900;
template <class T> constexpr T kMostSquare = 1 / kLeastSquare<T>;
template <class T> constexpr T kLeastNormal = sizeof(T) == 4 ? __FLT_MIN__ : __DBL_MIN__;

template <class T> inline bool is_extreme(T square) {
  return (square < kLeastSquare<T>) | (square > kMostSquare<T>);
}

// Turns squared magnitudes that are not extreme into magnitudes to `power`.
template <class T> inline void raise_squares(T* squares, int64_t count, double power) {
  const auto each = [&](auto function) {
    for (int64_t at = 0; at < count; ++at) squares[at] = function(squares[at]);
  };
  const auto root = [](T x) -> T {
    return sizeof(T) == 4 ? __builtin_sqrtf(x) : __builtin_sqrt(x);
  };
  if (power == 2) return;
  if (power == 1) return each(root);
  if (power == -1) return each([&](T x) { return 1 / root(x); });
  each([&](T x) -> T { return __builtin_pow(x, power / 2); });
}

// A magnitude to `power`, without its square. A negative power of 0 or of a subnormal counts as 0.
template <class T> __attribute__((noinline)) double raise_extreme(T re, T im, double power) {
  if (re == 0 && im == 0) return power == 0;
  const double magnitude = __builtin_hypot(re, im);
  return power < 0 && magnitude < kLeastNormal<T> ? 0 : __builtin_pow(magnitude, power);
}

}  // namespace
}  // namespace ms_ops
