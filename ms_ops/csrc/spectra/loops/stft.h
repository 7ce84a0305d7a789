// The short-time Fourier transform and its adjoints, on one frame in each lane of a vector.
#pragma once

#include "runtime/loops/transpose.h"
#include "spectra/loops/fft.h"
#include "spectra/stft_math.h"

namespace ms_ops {
namespace {

// The consecutive frames that share the lanes of a vector.
template <class Real> class FrameGroup {
 public:
  static constexpr int kFrames = kLanes<Real>;

  FrameGroup(const StftJob<Real>& job, FrameRange range, FftScratch scratch)
      : job_(job),
        signal_(range.signal),
        first_(range.begin),
        count_(lesser<int64_t>(kFrames, range.end - range.begin)),
        points_(static_cast<Point<Real>*>(scratch.points)),
        scratch_(scratch) {}

  int count() const { return count_; }

  struct Rows {
    const Real* items;
    int64_t pitch;
  };

  // The padded signal under each frame: in place if it can be, else a copy.
  Rows samples() const {
    const int64_t start = first_ * job_.hop - job_.pad;
    if (!job_.narrow && count_ == kFrames && start >= 0 &&
        start + (kFrames - 1) * job_.hop + job_.pitch <= job_.length) {
      return {static_cast<const Real*>(job_.signal) + signal_ * job_.length + start, job_.hop};
    }
    Real* rows = static_cast<Real*>(scratch_.samples);
    std::memset(rows, 0, kFrames * job_.pitch * sizeof(Real));
    for (int frame = 0; frame < count_; ++frame) {
      Real* row = rows + frame * job_.pitch;
      job_.narrow ? copy_padded<float>(row, start + frame * job_.hop)
                  : copy_padded<Real>(row, start + frame * job_.hop);
    }
    return {rows, job_.pitch};
  }

  void analyse() const {
    load_windowed(samples());
    const Point<Real>* z = transform<false>(job_.fft, points_, spare());
    const int64_t half = job_.n_fft / 2;
    const Real edge = job_.edge_scale, inner = job_.inner_scale;
    if (job_.n_fft % 2) {
      write_bin(0, {z[0].re * edge, Lanes{}});
      for (int64_t k = 1; k <= half; ++k) write_bin(k, z[k] * inner);
      return;
    }
    // z is the spectrum of the even samples, plus i times that of the odd ones.
    write_bin(0, {(z[0].re + z[0].im) * edge, Lanes{}});
    write_bin(half, {(z[0].re - z[0].im) * edge, Lanes{}});
    for (int64_t k = 1; k <= half / 2; ++k) {
      const Point<Real> mirror = z[half - k].conjugate(), even = z[k] + mirror;
      const Point<Real> odd = (mirror - z[k]).times_i() * job_.turns[k];
      write_bin(k, (even + odd) * (inner / 2));
      if (2 * k < half) write_bin(half - k, (even - odd).conjugate() * (inner / 2));
    }
  }

  // The adjoint of the scaled DFT: a row of job.pitch for each frame, with zeros after n_fft.
  const Real* synthesise() const {
    Real* rows = static_cast<Real*>(scratch_.frames);
    if (job_.flat) {
      for (int64_t at = 0; at < kFrames * job_.pitch; ++at) rows[at] = at % job_.pitch < job_.n_fft;
      return rows;
    }
    load_bins();
    store_rows(rows, transform<true>(job_.fft, points_, spare()));
    return rows;
  }

 private:
  using Lanes = Vec<Real>;
  // Frames and samples change places in squares of this side.
  static constexpr int kSide = kGroup<Real>, kSquares = kFrames / kSide;
  static constexpr std::make_integer_sequence<int, kFrames> kEachLane{};

  Point<Real>* spare() const { return static_cast<Point<Real>*>(scratch_.spare); }

  template <class Item> void copy_padded(Real* row, int64_t start) const {
    const Item* signal = static_cast<const Item*>(job_.signal) + signal_ * job_.length;
    const int64_t size = job_.n_fft, low = lesser(size, greater<int64_t>(0, -start));
    const int64_t high = greater(low, lesser(size, job_.length - start));
    const auto pad = [&](int64_t at) {
      const int64_t source = padded_from(job_.padding, start + at, job_.length);
      if (source >= 0) row[at] = signal[source];
    };
    for (int64_t at = 0; at < low; ++at) pad(at);
    for (int64_t at = low; at < high; ++at) row[at] = signal[start + at];
    for (int64_t at = high; at < size; ++at) pad(at);
  }

  void load_windowed(const Rows rows) const {
    const int64_t size = job_.n_fft;
    const std::int32_t* slots = job_.fft.slots;
    const Real* window = job_.window;
    Point<Real>* points = points_;
    for (int64_t at = 0; at < size; at += kSide) {
      Lanes square[kSide];
      unrolled<kSide>([&](auto k) MS_OPS_INLINED {
        const Real* from = rows.items + k * rows.pitch + at;
        if constexpr (kSquares == 1) {
          square[k] = load_lanes(from);
        } else {
          square[k] = (Lanes)load_pieces<kSquares, 16>(from, kSide * rows.pitch * sizeof(Real));
        }
      });
      interleave<kSide>(square);
      unrolled<kSide / 2>([&](auto pair) MS_OPS_INLINED {
        const int64_t n = at + 2 * pair;
        if (n >= size) return;
        const Lanes even = square[2 * pair] * window[n], odd = square[2 * pair + 1] * window[n + 1];
        if (size % 2 == 0) {
          points[slots[n / 2]] = {even, odd};
        } else {
          points[slots[n]] = {even, Lanes{}};
          if (n + 1 < size) points[slots[n + 1]] = {odd, Lanes{}};
        }
      });
    }
  }

  // Lays the bins out swapped, so that the forward DFT inverts them.
  void load_bins() const {
    const int64_t half = job_.n_fft / 2;
    const std::int32_t* slots = job_.fft.slots;
    const Real inner = job_.inner_scale / 2;
    const Lanes first = read_bin(0).re * job_.edge_scale;
    if (job_.n_fft % 2) {
      points_[0] = {Lanes{}, first};
      // Only real parts are kept, to which a bin's mirror adds as much as the bin.
      const bool mirrored = job_.fft.size == job_.fft.points;
      for (int64_t k = 1; k <= half; ++k) {
        const Point<Real> bin = read_bin(k) * (mirrored ? inner : 2 * inner);
        points_[slots[k]] = bin.swapped();
        if (mirrored) points_[slots[job_.n_fft - k]] = bin.conjugate().swapped();
      }
      return;
    }
    const Lanes last = read_bin(half).re * job_.edge_scale;
    points_[0] = {first - last, first + last};
    for (int64_t k = 1; k <= half / 2; ++k) {
      const Point<Real> bin = read_bin(k) * inner, mirror = read_bin(half - k).conjugate() * inner;
      const Complex<Real> back{job_.turns[k].re, -job_.turns[k].im};
      const Point<Real> even = bin + mirror, odd = ((bin - mirror) * back).times_i();
      points_[slots[k]] = (even + odd).swapped();
      points_[slots[half - k]] = (even - odd).conjugate().swapped();
    }
  }

  void store_rows(Real* rows, const Point<Real>* z) const {
    const int64_t size = job_.n_fft, pitch = job_.pitch;
    for (int64_t at = 0; at < pitch; at += kSide) {
      Lanes square[kSide];
      unrolled<kSide>([&](auto k) MS_OPS_INLINED {
        const int64_t n = at + k;
        square[k] = n >= size ? Lanes{} : size % 2 ? z[n].im : k % 2 ? z[n / 2].re : z[n / 2].im;
      });
      interleave<kSide>(square);
      unrolled<kFrames>([&](auto frame) MS_OPS_INLINED {
        store_piece<16, frame / kSide>(rows + frame * pitch + at, square[frame % kSide]);
      });
    }
  }

  // The number of a bin of the first frame. The same bin of the other frames follows it.
  MS_OPS_INLINE int64_t place_of(int64_t bin) const {
    return (signal_ * (job_.n_fft / 2 + 1) + bin) * job_.frames + first_;
  }
  MS_OPS_INLINE bool is_whole() const { return count_ == kFrames && !job_.narrow; }

  // Each bin is a stream of its own, which is more than the hardware prefetches.
  static MS_OPS_INLINE void fetch_next_group(const Real* row) {
    prefetch_range<kToSecondCache>(row, 2 * kVectorBytes + kLineBytes, 2 * kVectorBytes);
  }

  MS_OPS_INLINE Point<Real> read_bin(int64_t bin) const {
    const Real* from =
        static_cast<const Real*>(job_.spectrum) + (is_whole() ? 2 * place_of(bin) : 0);
    Real pairs[2 * kFrames];
    if (is_whole()) {
      fetch_next_group(from);
    } else {
      read_some(pairs, 2 * place_of(bin));
      from = pairs;
    }
    const Lanes low = load_lanes(from), high = load_lanes(from + kFrames);
    return {every_other<0>(low, high, kEachLane), every_other<1>(low, high, kEachLane)};
  }

  __attribute__((noinline)) void read_some(Real* pairs, int64_t place) const {
    for (int at = 0; at < 2 * kFrames; ++at) {
      pairs[at] = at >= 2 * count_ ? 0
                  : job_.narrow    ? static_cast<const float*>(job_.spectrum)[place + at]
                                   : static_cast<const Real*>(job_.spectrum)[place + at];
    }
  }

  MS_OPS_INLINE void write_bin(int64_t bin, Point<Real> z) const {
    const bool pairs = job_.power <= 0;
    const int64_t place = (1 + pairs) * place_of(bin);
    Real some[2 * kFrames];
    Real* to = is_whole() ? static_cast<Real*>(job_.spectrum) + place : some;
    fetch_next_group(to);
    if (pairs) {
      store(to, zip<kFrames, 0>(z.re, z.im, kEachLane));
      store(to + kFrames, zip<kFrames, 1>(z.re, z.im, kEachLane));
    } else {
      const Lanes squares = z.re * z.re + z.im * z.im;
      store(to, squares);
      if (job_.power != 2) {
        raise_squares(to, kFrames, job_.power);
        const auto extreme = (squares < kLeastSquare<Real>) | (squares > kMostSquare<Real>);
        for (unsigned lanes = lane_bits(extreme); lanes; lanes &= lanes - 1) {
          const int lane = __builtin_ctz(lanes);
          to[lane] = raise_extreme<Real>(z.re[lane], z.im[lane], job_.power);
        }
      }
    }
    if (!is_whole()) write_some(place, some, (1 + pairs) * count_);
  }

  __attribute__((noinline)) void write_some(int64_t place, const Real* items, int count) const {
    for (int at = 0; at < count; ++at) {
      if (job_.narrow) {
        static_cast<float*>(job_.spectrum)[place + at] = items[at];
      } else {
        static_cast<Real*>(job_.spectrum)[place + at] = items[at];
      }
    }
  }

  const StftJob<Real> job_;
  const int64_t signal_, first_;
  const int count_;
  Point<Real>* const points_;
  const FftScratch scratch_;
};

template <class Real> void add_products(Real* sums, const Real* a, const Real* b, int64_t count) {
  int64_t at = 0;
  for (; at + kLanes<Real> <= count; at += kLanes<Real>) {
    store(sums + at, load_lanes(sums + at) + load_lanes(a + at) * load_lanes(b + at));
  }
  for (; at < count; ++at) sums[at] += a[at] * b[at];
}

template <class Real>
void analyse_frames(const StftJob<Real>& job, FrameRange range, FftScratch scratch) {
  for (; range.begin < range.end; range.begin += kLanes<Real>) {
    FrameGroup<Real>(job, range, scratch).analyse();
  }
}

// Here and below, each sum takes its frames in ascending order, however many share a vector.
template <class Real>
void overlap_add_frames(const StftJob<Real>& job, FrameRange range, FftScratch scratch,
                        Real* sums) {
  for (int64_t done = 0; range.begin < range.end; range.begin += kLanes<Real>) {
    const FrameGroup<Real> group(job, range, scratch);
    const Real* rows = group.synthesise();
    for (int frame = 0; frame < group.count(); ++frame, ++done) {
      add_products(sums + done * job.hop, rows + frame * job.pitch, job.window, job.n_fft);
    }
  }
}

template <class Real>
void correlate_frames(const StftJob<Real>& job, FrameRange range, FftScratch scratch, Real* sums) {
  for (; range.begin < range.end; range.begin += kLanes<Real>) {
    const FrameGroup<Real> group(job, range, scratch);
    const Real* rows = group.synthesise();
    const auto samples = group.samples();
    for (int frame = 0; frame < group.count(); ++frame) {
      add_products(sums, rows + frame * job.pitch, samples.items + frame * samples.pitch,
                   job.n_fft);
    }
  }
}

}  // namespace
}  // namespace ms_ops
