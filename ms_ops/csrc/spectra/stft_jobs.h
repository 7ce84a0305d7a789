// Plain descriptions of the short-time Fourier transform's work. Like jobs.h, it holds no code.
#pragma once

#include <cstdint>

namespace ms_ops {

using std::int64_t;

// A prime factor above this makes Bluestein's algorithm cheaper than a butterfly of its own.
constexpr int kLargestRadix = 61;
// Rows of samples are padded to a multiple of this, the most lanes that a vector has.
constexpr int kMostLanes = 16;

template <class T> struct Complex {
  T re, im;
};

// Joins `radix` transforms of `span` points each.
template <class Real> struct FftStage {
  int radix;
  int64_t span;
  const Complex<Real>* twiddles;  // radix - 1 for each point of a span
  const Complex<Real>* roots;     // of unity, `radix` of them
};

// A complex DFT of `points`. It is an FFT of `size`, or two if `size` is larger (Bluestein).
template <class Real> struct Fft {
  int64_t points;
  int64_t bins;  // Bluestein finds only the first so many, or takes only those to invert
  int64_t size;
  const FftStage<Real>* stages;
  int stage_count;
  int64_t cached_bytes;       // a part this small stays in the first cache, beside its twiddles
  const std::int32_t* slots;  // where each of `size` inputs goes: its number, digits reversed
  const Complex<Real>*chirp, *filter;  // Bluestein only
};

enum class Padding { kConstant, kReflect, kReplicate, kCircular };

// The signals are (batch, length), and the spectra (batch, n_fft / 2 + 1, frames, 2).
// An even n_fft is a complex DFT of half the size, on pairs of samples.
template <class Real> struct StftJob {
  void *signal, *spectrum;
  bool narrow;  // the tensors hold floats, though Real is double
  int64_t length, frames, n_fft, hop, pad;
  int64_t pitch;  // n_fft, padded
  Padding padding;
  const Real* window;  // `pitch` weights
  Fft<Real> fft;
  const Complex<Real>* turns;    // exp(-2 pi i k / n_fft)
  Real edge_scale, inner_scale;  // of the first and the Nyquist bin, and of the others
  double power;                  // if positive, the result is each bin's magnitude to this power
  bool flat;                     // each frame is all ones, whatever the spectrum holds
};

// Some frames of one signal.
struct FrameRange {
  int64_t signal, begin, end;
};

// A thread's working memory, with its size in vectors.
struct FftScratch {
  void* points;   // 2 * fft.size
  void* spare;    // 2 * fft.size, Bluestein only
  void* frames;   // pitch
  void* samples;  // pitch
};

template <class Real> struct StftLoops {
  void (*analyse)(const StftJob<Real>&, FrameRange, FftScratch);
  // Adds each windowed frame to n_fft sums, which start a hop after those of the frame before.
  void (*overlap_add)(const StftJob<Real>&, FrameRange, FftScratch, Real* sums);
  // Adds each frame, times the samples under it, to the same n_fft sums.
  void (*correlate)(const StftJob<Real>&, FrameRange, FftScratch, Real* sums);
};

}  // namespace ms_ops
