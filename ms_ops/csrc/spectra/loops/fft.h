// A complex DFT in each lane of a vector. No lane meets another, so the width changes no bit.
#pragma once

#include "runtime/loops/simd.h"

namespace ms_ops {
namespace {

// A complex number for each lane.
template <class Real> struct Point {
  Vec<Real> re, im;

  MS_OPS_INLINE Point operator+(Point z) const { return {re + z.re, im + z.im}; }
  MS_OPS_INLINE Point operator-(Point z) const { return {re - z.re, im - z.im}; }
  MS_OPS_INLINE Point operator*(Real scale) const { return {re * scale, im * scale}; }
  MS_OPS_INLINE Point operator*(Complex<Real> z) const {
    return {re * z.re - im * z.im, re * z.im + im * z.re};
  }
  MS_OPS_INLINE Point conjugate() const { return {re, -im}; }
  MS_OPS_INLINE Point times_i() const { return {-im, re}; }
  // With this before and after, a DFT is its own inverse, but for the scale.
  MS_OPS_INLINE Point swapped() const { return {im, re}; }
};

// Pairs z[k] with z[radix - k], which halves the products.
template <class Real>
MS_OPS_INLINE void odd_butterfly(Point<Real>* to, int64_t span, Point<Real>* z, int radix,
                                 const Complex<Real>* roots) {
  Point<Real> total = z[0];
  for (int k = 1; k <= radix / 2; ++k) {
    const Point<Real> sum = z[k] + z[radix - k];
    z[radix - k] = z[k] - z[radix - k];
    z[k] = sum;
    total = total + sum;
  }
  to[0] = total;
  for (int bin = 1; bin <= radix / 2; ++bin) {
    Point<Real> even = z[0] + z[1] * roots[bin].re, odd = z[radix - 1] * roots[bin].im;
    for (int k = 2, turn = bin; k <= radix / 2; ++k) {
      turn += turn + bin < radix ? bin : bin - radix;
      even = even + z[k] * roots[turn].re;
      odd = odd + z[radix - k] * roots[turn].im;
    }
    to[bin * span] = even + odd.times_i();
    to[(radix - bin) * span] = even - odd.times_i();
  }
}

// One stage over `count` points. A kRadix of 0 stands for any odd radix.
template <int kRadix, class Real>
void run_stage(Point<Real>* points, int64_t count, const FftStage<Real> stage) {
  const int radix = kRadix ? kRadix : stage.radix;
  const int64_t span = stage.span;
  const auto butterfly = [&](Point<Real>* at, const Complex<Real>* twiddles,
                             auto twiddled) MS_OPS_INLINED {
    Point<Real> z[kRadix ? kRadix : kLargestRadix];
    z[0] = at[0];
#pragma GCC unroll 6
    for (int k = 1; k < radix; ++k) z[k] = twiddled ? at[k * span] * twiddles[k - 1] : at[k * span];
    if constexpr (kRadix == 2) {
      at[0] = z[0] + z[1];
      at[span] = z[0] - z[1];
    } else if constexpr (kRadix == 4) {
      const Point<Real> even = z[0] + z[2], odd = z[1] + z[3];
      const Point<Real> across = z[0] - z[2], turned = (z[1] - z[3]).times_i();
      at[0] = even + odd;
      at[span] = across - turned;
      at[2 * span] = even - odd;
      at[3 * span] = across + turned;
    } else {
      odd_butterfly(at, span, z, radix, stage.roots);
    }
  };
  for (Point<Real>* block = points; block < points + count; block += span * radix) {
    butterfly(block, stage.twiddles, std::false_type{});
    for (int64_t point = 1; point < span; ++point) {
      butterfly(block + point, stage.twiddles + point * (radix - 1), std::true_type{});
    }
  }
}

template <class Real>
void run_any_stage(Point<Real>* points, int64_t count, const FftStage<Real>& stage) {
  if (stage.radix == 4) return run_stage<4>(points, count, stage);
  if (stage.radix == 2) return run_stage<2>(points, count, stage);
  if (stage.radix == 3) return run_stage<3>(points, count, stage);
  if (stage.radix == 5) return run_stage<5>(points, count, stage);
  if (stage.radix == 7) return run_stage<7>(points, count, stage);
  run_stage<0>(points, count, stage);
}

// The first `count` stages, in place. Each part that fits the first cache is finished there.
template <class Real> void run_stages(Point<Real>* points, const Fft<Real>& fft, int count) {
  if (count == 0) return;
  const FftStage<Real>& last = fft.stages[count - 1];
  const int64_t size = last.span * last.radix;
  const bool cached = size * int64_t{sizeof *points} <= fft.cached_bytes;
  for (int part = 0; !cached && part < last.radix; ++part) {
    run_stages(points + part * last.span, fft, count - 1);
  }
  for (int stage = cached ? 0 : count - 1; stage < count; ++stage) {
    run_any_stage(points, size, fft.stages[stage]);
  }
}

// Takes input k at points[fft.slots[k]], and returns the results in order. kFromBins says which
// side has only fft.bins items.
template <bool kFromBins, class Real>
const Point<Real>* transform(const Fft<Real>& fft, Point<Real>* points, Point<Real>* spare) {
  if (fft.size == fft.points) {
    run_stages(points, fft, fft.stage_count);
    return points;
  }
  const int64_t inputs = kFromBins ? fft.bins : fft.points;
  const int64_t results = kFromBins ? fft.points : fft.bins;
  for (int64_t k = 0; k < fft.size; ++k) {
    Point<Real>& point = points[fft.slots[k]];
    point = k < inputs ? point * fft.chirp[k] : Point<Real>{};
  }
  run_stages(points, fft, fft.stage_count);
  for (int64_t k = 0; k < fft.size; ++k) {
    // With the sides exchanged, the filter is mirrored.
    spare[fft.slots[k]] = (points[k] * fft.filter[kFromBins && k ? fft.size - k : k]).swapped();
  }
  run_stages(spare, fft, fft.stage_count);
  for (int64_t k = 0; k < results; ++k) spare[k] = spare[k].swapped() * fft.chirp[k];
  return spare;
}

}  // namespace
}  // namespace ms_ops
