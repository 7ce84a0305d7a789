// How the short-time Fourier transform cuts a signal into frames, and the shapes that follow.
#pragma once

#include <algorithm>

#include "runtime/abi.h"
#include "spectra/stft_jobs.h"

namespace ms_ops {

// It travels as the shape (0, n_fft, hop, win_length, pad, flags) of an empty tensor.
struct Framing {
  static constexpr int64_t kLargestSize = 1 << 28, kLargestCount = INT32_MAX;

  Framing(const Shapes& call, int operand) : call(call) {
    const Shape n = call.shape(operand);
    call.require(n.size() == 6, "the framing must be 5 numbers, but got ", n);
    n_fft = n[1], hop = n[2], win_length = n[3], pad = n[4];
    call.require(n_fft >= 2 && n_fft <= kLargestSize && hop >= 1 && hop <= kLargestCount &&
                     win_length >= 1 && win_length <= n_fft && pad >= 0 && pad <= n_fft / 2,
                 "the framing is out of range: ", n);
    padding = static_cast<Padding>(n[5] & 3);
    normalized = n[5] & 4, inverse = n[5] & 8, flat = n[5] & 16, allows_gaps = n[5] & 32;
  }

  int64_t bins() const { return n_fft / 2 + 1; }

  void require_window(const Shape& window) const {
    call.require(window.size() == 1 && agree(window[0], win_length), "the 'window' must have the ",
                 "shape (", win_length, ",) of 'win_length', but got ", window);
  }

  // The shape of the spectrum of all the frames that fit into a padded signal.
  Shape spectrum_of(Shape signal) const {
    call.require(!signal.empty(), "the 'x' must have an axis of samples, but got ", signal);
    const int64_t length = signal.back();
    const int64_t copied = padding == Padding::kReflect    ? pad + 1
                           : padding == Padding::kCircular ? pad
                                                           : 0;
    const int64_t least = std::max({int64_t{1}, copied, n_fft - 2 * pad});
    call.require(length == kUnknown || length >= least, "the 'x' must have at least ", least,
                 " samples for this 'n_fft' and padding, but got a signal too short: ", signal);
    signal.back() = bins();
    signal.push_back(length == kUnknown ? kUnknown : (length + 2 * pad - n_fft) / hop + 1);
    signal.push_back(2);
    return signal;
  }

  // Checks the shape of a spectrum, and returns its number of frames.
  int64_t frames_of(const Shape& spectrum) const {
    const size_t rank = spectrum.size();
    call.require(rank >= 3 && agree(spectrum[rank - 3], bins()) && agree(spectrum[rank - 1], 2) &&
                     spectrum[rank - 2] != 0 && spectrum[rank - 2] <= kLargestCount,
                 "the 'spectrum' must have the shape (..., ", bins(), ", frames, 2) with 1 to ",
                 "2**31 - 1 frames, but got ", spectrum);
    return spectrum[rank - 2];
  }

  // Zeros can pad a signal to any number of frames. Other padding takes those that fit.
  void require_pair(const Shape& signal, const Shape& spectrum) const {
    const int64_t frames = frames_of(spectrum);
    call.require(
        signal.size() + 2 == spectrum.size() &&
            std::equal(signal.begin(), signal.end() - 1, spectrum.begin(), agree) &&
            (padding == Padding::kConstant || agree(frames, frames_of(spectrum_of(signal)))),
        "the 'spectrum' must be that of a signal of shape ", signal, ", but got ", spectrum);
  }

  const Shapes& call;
  int64_t n_fft, hop, win_length, pad;
  Padding padding;
  bool normalized, inverse, flat, allows_gaps;
};

}  // namespace ms_ops
