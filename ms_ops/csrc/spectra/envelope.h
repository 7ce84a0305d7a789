// The sum of the squared windows over each sample, by which the inverse STFT divides.
#pragma once

#include <algorithm>
#include <vector>

#include "spectra/stft_jobs.h"

namespace ms_ops {

// Positions are those of the padded signal.
template <class Real> class Envelope {
 public:
  Envelope(const Real* window, int64_t size, int64_t hop, int64_t frames)
      : window_(window), size_(size), hop_(hop), frames_(frames) {
    if (hop > size || size + hop > frames * hop) return;
    steady_begin_ = size, steady_end_ = frames * hop;
    for (int64_t phase = 0; phase < hop; ++phase) period_.push_back(at(size + phase));
    has_steady_gap_ = *std::min_element(period_.begin(), period_.end()) < kMinEnvelope;
  }

  // Past this, no frame reaches.
  int64_t end() const { return (frames_ - 1) * hop_ + size_; }

  // The first position in [begin, end) that is too small to divide by, or -1.
  int64_t first_uncovered(int64_t begin, int64_t end) const {
    const int64_t repeats_from = std::max(begin, steady_begin_) + hop_;
    for (int64_t position = begin; position < std::min(end, this->end()); ++position) {
      if (position >= repeats_from && position < steady_end_) position = steady_end_ - 1;
      if (position < end && at(position) < kMinEnvelope) return position;
    }
    return -1;
  }

  // `to` and `from` start at position `begin`. Where no window covers, the result is 0.
  template <class To, class From>
  void divide(To* to, const From* from, int64_t begin, int64_t count) const {
    for (int64_t done = 0; done < count;) {
      const int64_t position = begin + done;
      if (position < steady_begin_ || position >= steady_end_) {
        const Real sum = position < end() ? at(position) : 0;
        to[done] = sum < kMinEnvelope ? 0 : from[done] / sum;
        ++done;
        continue;
      }
      const int64_t phase = (position - steady_begin_) % hop_;
      const int64_t run = std::min({count - done, hop_ - phase, steady_end_ - position});
      for (int64_t n = 0; n < run; ++n) to[done + n] = from[done + n] / period_[phase + n];
      for (int64_t n = 0; has_steady_gap_ && n < run; ++n) {
        if (period_[phase + n] < kMinEnvelope) to[done + n] = 0;
      }
      done += run;
    }
  }

 private:
  static constexpr double kMinEnvelope = 1e-11;  // as in torch.istft

  Real at(int64_t position) const {
    const int64_t first = position < size_ ? 0 : (position - size_) / hop_ + 1;
    Real sum = 0;
    for (int64_t frame = first; frame < frames_ && frame * hop_ <= position; ++frame) {
      sum += window_[position - frame * hop_] * window_[position - frame * hop_];
    }
    return sum;
  }

  const Real* window_;
  int64_t size_, hop_, frames_;
  // Where no frame is missing on either side, the envelope repeats with each hop.
  int64_t steady_begin_ = 0, steady_end_ = 0;
  std::vector<Real> period_;
  bool has_steady_gap_ = false;
};

}  // namespace ms_ops
