// Shares one checked call of the short-time Fourier transform, or of an adjoint, among threads.
#pragma once

#include "runtime/machine.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"
#include "spectra/envelope.h"
#include "spectra/fft_plan.h"
#include "spectra/framing.h"
#include "spectra/stft_math.h"

namespace ms_ops {

// The tensors hold Items, and the arithmetic is in Real.
template <class Item, class Real> class StftWork {
 public:
  StftWork(const Framing& framing, const Tensor& signal, void* spectrum, int64_t frames,
           const void* window)
      : framing_(framing),
        batch_(product(signal.shape, 0, signal.shape.size() - 1)),
        plan_(framing.n_fft % 2 ? framing.n_fft : framing.n_fft / 2, (framing.n_fft + 1) / 2),
        window_(ceil_div(framing.n_fft, kMostLanes) * kMostLanes),
        loops_(loops()) {
    const int64_t size = framing.n_fft;
    std::copy_n(static_cast<const Item*>(window), framing.win_length, &window_[window_offset()]);
    for (int64_t k = 0; k <= size / 4; ++k) turns_.push_back(rounded<Real>(root_of_unity(k, size)));
    job_.signal = signal.data;
    job_.spectrum = spectrum;
    job_.narrow = sizeof(Item) < sizeof(Real);
    job_.length = signal.shape.back();
    job_.frames = frames;
    job_.n_fft = size;
    job_.hop = framing.hop;
    job_.pad = framing.pad;
    job_.pitch = window_.size();
    job_.padding = framing.padding;
    job_.window = window_.data();
    job_.fft = plan_.fft();
    job_.turns = turns_.data();
    job_.edge_scale = framing.normalized ? 1 / std::sqrt(size) : framing.inverse ? 1.0 / size : 1;
    // An inner bin of a one-sided spectrum stands for its mirror image too.
    job_.inner_scale = job_.edge_scale * (framing.inverse ? 2 : 1);
    job_.flat = framing.flat;
  }

  // Writes the spectrum, or with a positive `power`, its magnitudes to that power.
  void analyse(double power) {
    job_.power = power;
    parallel_for(batch_ * tiles(), grain(kTileFrames), [&](int64_t begin, int64_t end) {
      const Scratch scratch(*this);
      for (int64_t tile = begin; tile < end; ++tile)
        kernels().analyse(job_, frames_of(tile), scratch.parts);
    });
  }

  // Writes the signal: the adjoint of `analyse`, or with `by_envelope`, the inverse.
  void overlap_add(bool by_envelope) const {
    const Envelope<Real> envelope = by_envelope ? checked_envelope() : this->envelope();
    // The frames across a chunk's border are transformed twice, so a chunk is many frames long.
    const int64_t chunk = std::max(24 * job_.n_fft, std::min<int64_t>(256 * job_.hop, 1 << 16));
    const int64_t chunks = ceil_div(job_.length, chunk), longest = std::min(chunk, job_.length);
    parallel_for(batch_ * chunks, grain(longest / job_.hop + 1), [&](int64_t begin, int64_t end) {
      Sums sums(*this, longest);
      for (int64_t task = begin; task < end; ++task) {
        const int64_t start = task % chunks * chunk, count = std::min(chunk, job_.length - start);
        const Real* from = sums.over(task / chunks, start + job_.pad, count);
        Item* to = samples_of(task / chunks) + start;
        by_envelope ? envelope.divide(to, from, start + job_.pad, count)
                    : (void)std::copy_n(from, count, to);
      }
    });
    if (job_.padding != Padding::kConstant && job_.pad) add_padding_back();
  }

  // Writes the adjoint of `analyse` in the window. The parts do not depend on the thread count.
  void correlate(Item* result) const {
    constexpr int64_t kMostParts = 64;
    const int64_t all = batch_ * tiles(), parts = std::min(all, kMostParts), size = job_.n_fft;
    std::vector<double> totals(parts * size);
    parallel_for(parts, grain(all / parts * kTileFrames), [&](int64_t begin, int64_t end) {
      const Scratch scratch(*this);
      std::vector<Real> sums;
      for (int64_t part = begin; part < end; ++part) {
        for (int64_t tile = all * part / parts; tile < all * (part + 1) / parts; ++tile) {
          sums.assign(size, 0);
          kernels().correlate(job_, frames_of(tile), scratch.parts, sums.data());
          for (int64_t n = 0; n < size; ++n) totals[part * size + n] += sums[n];
        }
      }
    });
    for (int64_t at = size; at < parts * size; ++at) totals[at % size] += totals[at];
    std::copy_n(&totals[window_offset()], framing_.win_length, result);
  }

  // Writes the signal divided by the envelope.
  void divide(Item* result) const {
    const Envelope<Real> envelope = checked_envelope();
    const int64_t total = batch_ * job_.length;
    parallel_for(total, kTaskBytes / sizeof(Item), [&](int64_t begin, int64_t end) {
      for (int64_t count; begin < end; begin += count) {
        const int64_t start = begin % job_.length;
        count = std::min(end - begin, job_.length - start);
        envelope.divide(result + begin, samples_of(0) + begin, start + job_.pad, count);
      }
    });
  }

 private:
  static constexpr int64_t kTileFrames = 4 * kMostLanes;

  struct alignas(64) Line {
    char bytes[64];
  };

  struct Scratch {
    explicit Scratch(const StftWork& work) {
      const StftJob<Real>& job = work.job_;
      const auto lines = [&](int64_t vectors) {
        return ceil_div(vectors * work.loops_.vector_bytes, 64);
      };
      const int64_t points = lines(2 * job.fft.size), rows = lines(job.pitch);
      memory = allocate<Line>(2 * rows + (job.fft.size > job.fft.points ? 2 : 1) * points);
      Line* const frames = memory.get();
      parts = {frames + 2 * rows, frames + 2 * rows + points, frames, frames + rows};
    }

    std::unique_ptr<Line[]> memory;
    FftScratch parts;
  };

  // The overlap-add of the frames over a stretch of a padded signal, of at most `longest`.
  class Sums {
   public:
    Sums(const StftWork& work, int64_t longest)
        : work_(work), scratch_(work), sums_(allocate<Real>(longest + 2 * work.job_.n_fft)) {}

    const Real* over(int64_t signal, int64_t start, int64_t count) {
      const StftJob<Real>& job = work_.job_;
      const int64_t first = start < job.n_fft ? 0 : (start - job.n_fft) / job.hop + 1;
      const int64_t end = std::min(job.frames, (start + count - 1) / job.hop + 1);
      std::fill_n(sums_.get(), count + 2 * job.n_fft, 0);
      Real* const stretch = sums_.get() + job.n_fft;
      if (first < end) {
        work_.kernels().overlap_add(job, {signal, first, end}, scratch_.parts,
                                    stretch + (first * job.hop - start));
      }
      return stretch;
    }

   private:
    const StftWork& work_;
    Scratch scratch_;
    std::unique_ptr<Real[]> sums_;
  };

  const StftLoops<Real>& kernels() const {
    if constexpr (sizeof(Real) == 4)
      return loops_.stft32;
    else
      return loops_.stft64;
  }

  int64_t window_offset() const { return (framing_.n_fft - framing_.win_length) / 2; }
  Item* samples_of(int64_t signal) const {
    return static_cast<Item*>(job_.signal) + signal * job_.length;
  }
  int64_t tiles() const { return ceil_div(job_.frames, kTileFrames); }

  FrameRange frames_of(int64_t tile) const {
    const int64_t begin = tile % tiles() * kTileFrames;
    return {tile / tiles(), begin, std::min(job_.frames, begin + kTileFrames)};
  }

  // How many tasks of this many frames pay for waking a thread.
  int64_t grain(int64_t frames) const {
    return kTaskBytes / sizeof(Item) / job_.n_fft / std::min(frames, job_.frames) + 1;
  }

  Envelope<Real> envelope() const { return {window_.data(), job_.n_fft, job_.hop, job_.frames}; }

  Envelope<Real> checked_envelope() const {
    Envelope<Real> made = envelope();
    if (framing_.allows_gaps) return made;
    const int64_t position = made.first_uncovered(job_.pad, job_.pad + job_.length);
    framing_.call.require(position < 0,
                          "the 'window' must overlap so as to cover every sample, but ",
                          "got one that leaves sample ", position - job_.pad,
                          " uncovered. With uncovered=\"zero\", such a sample is 0");
    return made;
  }

  // Adds what fell on the padding to the samples that it was copied from.
  void add_padding_back() const {
    parallel_for(batch_, grain(2 * kMostLanes), [&](int64_t begin, int64_t end) {
      Sums sums(*this, job_.pad);
      for (int64_t signal = begin; signal < end; ++signal) {
        for (const int64_t start : {-job_.pad, job_.length}) {
          const Real* from = sums.over(signal, start + job_.pad, job_.pad);
          for (int64_t n = 0; n < job_.pad; ++n) {
            samples_of(signal)[padded_from(job_.padding, start + n, job_.length)] += from[n];
          }
        }
      }
    });
  }

  const Framing& framing_;
  const int64_t batch_;
  const FftPlan<Real> plan_;
  std::vector<Real> window_;
  std::vector<Complex<Real>> turns_;
  const Loops& loops_;
  StftJob<Real> job_{};
};

}  // namespace ms_ops
