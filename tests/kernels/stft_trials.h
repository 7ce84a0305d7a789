// Calls of the STFT's kernels, with answers from the sum that defines a DFT.
#pragma once

#include <complex>

#include "draw.h"

struct Frames {
  int64_t n_fft, hop, win_length, pad, padding, batch, length, count;
  bool normalized, inverse;

  int64_t bins() const { return n_fft / 2 + 1; }
  int64_t left() const { return (n_fft - win_length) / 2; }
  Array packed() const {
    return Array("int8", {0, n_fft, hop, win_length, pad, padding + 4 * normalized + 8 * inverse});
  }

  // Constant, reflect, replicate or circular. -1 is a zero.
  int64_t sample(int64_t at) const {
    if (at >= 0 && at < length) return at;
    const int64_t choices[] = {-1, at < 0 ? -at : 2 * length - 2 - at, at < 0 ? 0 : length - 1,
                               (at + length) % length};
    return choices[padding];
  }

  // Calls body(sample, window position, first of a pair of the spectrum, coefficient).
  template <class Body> void for_each_term(Body body) const {
    std::vector<std::complex<double>> roots;
    for (int64_t k = 0; k < n_fft; ++k) roots.push_back(std::polar(1.0, -2 * M_PI * k / n_fft));
    const double scale = normalized ? 1 / std::sqrt(n_fft) : inverse ? 1.0 / n_fft : 1;
    for (int64_t pair = 0; pair < batch * bins() * count; ++pair) {
      const int64_t frame = pair % count, bin = pair / count % bins(),
                    signal = pair / count / bins();
      const double weight = scale * (inverse && 2 * bin % n_fft ? 2 : 1);
      for (int64_t n = left(); n < left() + win_length; ++n) {
        const int64_t at = sample(frame * hop + n - pad);
        if (at >= 0)
          body(signal * length + at, n - left(), 2 * pair, weight * roots[bin * n % n_fft]);
      }
    }
  }

  std::vector<double> analysed(const Array& x, const Array& window) const {
    std::vector<double> out(batch * bins() * count * 2);
    for_each_term([&](int64_t at, int64_t n, int64_t pair, auto z) {
      out[pair] += z.real() * x[at] * window[n];
      out[pair + 1] += z.imag() * x[at] * window[n];
    });
    return out;
  }

  // The adjoint in the signal, given the window; or in the window, given the signal.
  std::vector<double> adjoint(const Array& spectrum, const Array& other, bool in_window) const {
    std::vector<double> out(in_window ? win_length : batch * length);
    for_each_term([&](int64_t at, int64_t n, int64_t pair, auto z) {
      const double term = z.real() * spectrum[pair] + z.imag() * spectrum[pair + 1];
      out[in_window ? n : at] += term * other[in_window ? at : n];
    });
    return out;
  }

  std::vector<double> over_envelope(std::vector<double> signal, const Array& window) const {
    std::vector<double> envelope(length);
    for (int64_t term = 0; term < count * n_fft; ++term) {
      const int64_t n = term % n_fft, at = sample(term / n_fft * hop + n - pad);
      if (at >= 0) envelope[at] += window[n] * window[n];
    }
    for (size_t at = 0; at < signal.size(); ++at) {
      signal[at] = envelope[at % length] ? signal[at] / envelope[at % length] : 0;
    }
    return signal;
  }
};

inline Frames any_frames(Draw& draw, bool inverse) {
  Frames f{};
  f.n_fft = 1 + draw.extent(draw.choose(6) ? 40 : 140);
  f.hop = draw.extent(inverse ? f.n_fft : 2 * f.n_fft);
  f.win_length = inverse ? f.n_fft : draw.extent(f.n_fft);
  f.pad = draw.choose(2) * (f.n_fft / 2);
  f.padding = inverse ? 0 : draw.choose(4);
  f.batch = draw.extent(3);
  f.length = (f.pad ? f.pad : f.n_fft - 1) + draw.extent(f.hop * (40 + 200 * draw.scale / f.n_fft));
  f.count = inverse ? f.length / f.hop / 2 * draw.choose(4) + 1
                    : (f.length + 2 * f.pad - f.n_fft) / f.hop + 1;
  f.normalized = draw.choose(2), f.inverse = inverse;
  return f;
}

inline Trial stft_trial(Draw& draw) {
  const int64_t kind = draw.choose(14);
  const Frames f = any_frames(draw, kind == 4 || kind == 5);
  const std::string dtype = draw.pick({"float32", "float64"});
  const Array x = draw.between(dtype, {f.batch, f.length}, -1, 1), framing = f.packed();
  const Array window = draw.between(dtype, {f.win_length}, 0.5, 1);
  const Array spectrum = draw.between(dtype, {f.batch, f.bins(), f.count, 2}, -1, 1);
  const Array scales = draw.between(dtype, {f.batch, f.bins(), f.count}, -1, 1);
  const Array power = draw.between("float64", {1}, 1, 1 + draw.choose(2));

  const auto trial = [&](Entry* entry, std::vector<Array> operands, auto answer) {
    return Trial{entry, operands, [=](const auto&) { return Answers{answer()}; },
                 dtype == "float32" ? 3e-6 : 1e-13};
  };
  const auto values = [](const Array& array) {
    std::vector<double> out;
    for (int64_t at = 0; at < array.size(); ++at) out.push_back(array[at]);
    return out;
  };
  const auto magnitudes = [=](const std::vector<double>& z, double exponent, double factor) {
    std::vector<double> out;
    for (size_t at = 0; at < z.size(); at += 2)
      out.push_back(factor * std::pow(std::hypot(z[at], z[at + 1]), exponent));
    return out;
  };
  // The pairs that function(z, its number) gives, or only their real parts.
  const auto each_pair = [=](bool whole, auto function) {
    return [=] {
      std::vector<double> out;
      for (int64_t at = 0; at < scales.size(); ++at) {
        const std::complex<double> z =
            function(std::complex<double>(spectrum[2 * at], spectrum[2 * at + 1]), at);
        out.push_back(z.real());
        if (whole) out.push_back(z.imag());
      }
      return out;
    };
  };
  const Array one = draw.between("float64", {1}, 1, 1);
  switch (kind) {
    case 9:
      return trial(MsOpsRadial, {spectrum, power, one, spectrum}, each_pair(true, [=](auto z, auto) {
                     return z * std::pow(std::abs(z), power[0]);
                   }));
    case 10:
      return trial(MsOpsMultiplyPairs, {spectrum, spectrum, one, spectrum},
                   each_pair(true, [](auto z, auto) { return z * z; }));
    case 11:
      return trial(MsOpsTurnPairs, {spectrum, one, one, spectrum},
                   each_pair(true, [](auto z, auto) { return z * std::complex<double>(0, 1); }));
    case 12:
      return trial(MsOpsAngle, {spectrum, one, one, scales},
                   each_pair(false, [](auto z, auto) { return std::arg(z); }));
    case 13:
      return trial(MsOpsPhasor, {scales, spectrum},
                   each_pair(true, [=](auto, auto at) { return std::polar(1.0, scales[at]); }));
    case 0:
      return trial(MsOpsStft, {x, window, Array("int8", {0, 0}), framing, spectrum},
                   [=] { return f.analysed(x, window); });
    case 1:
      return trial(MsOpsSpectrogram, {x, window, power, framing, scales},
                   [=] { return magnitudes(f.analysed(x, window), power[0], 1); });
    case 2:
      return trial(MsOpsStftGrad, {spectrum, window, x, framing, x},
                   [=] { return f.adjoint(spectrum, window, false); });
    case 3:
      return trial(MsOpsStftWindowGrad, {x, window, spectrum, framing, window},
                   [=] { return f.adjoint(spectrum, x, true); });
    case 4:
      return trial(MsOpsIstft, {spectrum, window, packed({f.length}), framing, x},
                   [=] { return f.over_envelope(f.adjoint(spectrum, window, false), window); });
    case 5:
      return trial(MsOpsDivideByEnvelope, {x, window, spectrum, framing, x},
                   [=] { return f.over_envelope(values(x), window); });
    case 6:
      return trial(MsOpsMagnitude, {spectrum, power, power, scales},
                   [=] { return magnitudes(values(spectrum), power[0], power[0]); });
    case 7:
      return trial(MsOpsDotPairs, {spectrum, spectrum, power, scales},
                   [=] { return magnitudes(values(spectrum), 2, power[0]); });
    default:
      return trial(MsOpsScalePairs, {spectrum, scales, power, spectrum}, [=] {
        std::vector<double> out = values(spectrum);
        for (size_t at = 0; at < out.size(); ++at) out[at] *= scales[at / 2] * power[0];
        return out;
      });
  }
}
