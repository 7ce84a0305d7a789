// The tables of a complex DFT of any size, for the butterflies in loops/fft.h.
#pragma once

#include <algorithm>
#include <cmath>
#include <complex>
#include <vector>

#include "runtime/machine.h"

namespace ms_ops {

// exp(-2 pi i k / n). The angle is reduced in integers, so that the axes come out exact.
inline std::complex<double> root_of_unity(int64_t k, int64_t n) {
  k %= n;
  const int64_t quarters = (8 * k + n) / (2 * n);
  const double angle = M_PI_2 * static_cast<double>(4 * k - quarters * n) / n;
  const double c = std::cos(angle), s = std::sin(angle);
  const std::complex<double> turned[] = {{c, -s}, {-s, -c}, {-c, s}, {s, c}};
  return turned[quarters % 4];
}

template <class Real> Complex<Real> rounded(std::complex<double> z) {
  return {static_cast<Real>(z.real()), static_cast<Real>(z.imag())};
}

// The radices of `size`, first stage first; none if it has too large a prime factor. The first
// stage needs no twiddles, which saves most on the largest radix.
inline std::vector<int> radices_of(int64_t size) {
  std::vector<int> radices;
  for (int radix = 3; radix <= kLargestRadix; radix += 2) {
    for (; size % radix == 0; size /= radix) radices.insert(radices.begin(), radix);
  }
  for (; size % 4 == 0; size /= 4) radices.push_back(4);
  if (size == 2) radices.push_back(2);
  return size <= 2 ? radices : std::vector<int>{};
}

inline bool needs_bluestein(int64_t points) { return points > 1 && radices_of(points).empty(); }

// The least size from `least` on that has only small radices, most of them 4.
inline int64_t convenient_size(int64_t least) {
  int64_t best = 2 * least;
  for (int64_t size : {1, 3, 5, 9, 15}) {
    while (size < least) size *= 2;
    best = std::min(best, size);
  }
  return best;
}

template <class Real> class FftPlan {
 public:
  FftPlan(int64_t points, int64_t bins) : points_(points), bins_(bins), size_(points) {
    if (needs_bluestein(points)) {
      size_ = convenient_size(points + bins - 1);
      plan_convolution();
    }
    plan_stages();
  }
  FftPlan(const FftPlan&) = delete;

  Fft<Real> fft() const {
    return {points_,
            bins_,
            size_,
            stages_.data(),
            static_cast<int>(stages_.size()),
            cache_bytes(1) / 2,
            slots_.data(),
            chirp_.data(),
            filter_.data()};
  }

 private:
  using Exact = std::vector<std::complex<double>>;

  void plan_stages() {
    const std::vector<int> radices = radices_of(size_);
    // The stages point into the table, so it must never move.
    table_.reserve(size_ + kLargestRadix * radices.size());
    slots_ = {0};
    for (const int radix : radices) {
      const int64_t span = slots_.size();
      const Complex<Real>* roots = table_.data() + table_.size();
      for (int k = 0; k < radix; ++k) table_.push_back(rounded<Real>(root_of_unity(k, radix)));
      std::vector<std::int32_t> slots(span * radix);
      for (int64_t point = 0; point < span; ++point) {
        for (int k = 0; k < radix; ++k) {
          slots[point * radix + k] = static_cast<std::int32_t>(k * span + slots_[point]);
          if (k) table_.push_back(rounded<Real>(root_of_unity(k * point, span * radix)));
        }
      }
      slots_.swap(slots);
      stages_.push_back({radix, span, roots + radix, roots});
    }
  }

  // A DFT is a chirp, a convolution with the opposite chirp, and the chirp again.
  void plan_convolution() {
    Exact kernel(size_);
    for (int64_t k = 0; k < points_; ++k) {
      const std::complex<double> chirp = root_of_unity(k * k, 2 * points_);
      chirp_.push_back(rounded<Real>(chirp));
      kernel[(size_ - k) % size_] = std::conj(chirp) / static_cast<double>(size_);
      if (k < bins_) kernel[k] = kernel[(size_ - k) % size_];
    }
    for (const auto& bin : spectrum_of(std::move(kernel))) filter_.push_back(rounded<Real>(bin));
  }

  // A plain Stockham FFT.
  static Exact spectrum_of(Exact values) {
    const int64_t size = values.size();
    Exact next(size), roots;
    for (int64_t k = 0; k < size; ++k) roots.push_back(root_of_unity(k, size));
    int64_t run = 1;
    for (const int radix : radices_of(size)) {
      const int64_t part = size / radix;
      for (int64_t first = 0; first < part; first += run) {
        for (int bin = 0; bin < radix; ++bin) {
          for (int64_t at = 0; at < run; ++at) {
            std::complex<double> sum;
            for (int k = 0; k < radix; ++k) {
              sum += values[first + at + k * part] * roots[k * bin % radix * part];
            }
            next[first * radix + bin * run + at] = sum * roots[first * bin];
          }
        }
      }
      run *= radix;
      values.swap(next);
    }
    return values;
  }

  int64_t points_, bins_, size_;
  std::vector<FftStage<Real>> stages_;
  std::vector<std::int32_t> slots_;
  std::vector<Complex<Real>> table_, chirp_, filter_;
};

}  // namespace ms_ops
