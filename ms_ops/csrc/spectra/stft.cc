// Entry points of the short-time Fourier transform, its inverse and their adjoints.
#include "spectra/stft_work.h"

namespace ms_ops {
namespace {

// Every kernel takes a signal or spectrum, the window, a third operand, and the packed framing.
constexpr int kInput = 0, kWindow = 1, kThird = 2, kFraming = 3, kResult = 4;

Framing framing_of(const Shapes& call) {
  const Framing framing(call, kFraming);
  framing.require_window(call.shape(kWindow));
  return framing;
}

Tensor input(const Call& call, int operand) {
  const Tensor given = call.tensor(operand);
  call.require((given.dtype == DType::kFloat32 || given.dtype == DType::kFloat64) &&
                   given.dtype == call.tensor(kInput).dtype,
               "the tensors must be all float32 or all float64, but got ", given.type_name);
  return given;
}

Tensor output(const Call& call, const Shape& shape) {
  return call.result(kResult, shape, input(call, kInput).type_name);
}

// Bluestein's algorithm rounds three times as often, so it runs in double.
template <class Body>
void with_work(const Call& call, const Tensor& signal, void* spectrum, int64_t frames, Body body) {
  const Framing framing = framing_of(call);
  const void* window = input(call, kWindow).data;
  const auto run = [&](auto item, auto real) {
    StftWork<decltype(item), decltype(real)> work(framing, signal, spectrum, frames, window);
    body(work, item);
  };
  if (signal.dtype == DType::kFloat64) return run(0.0, 0.0);
  const int64_t points = framing.n_fft % 2 ? framing.n_fft : framing.n_fft / 2;
  needs_bluestein(points) ? run(0.0f, 0.0) : run(0.0f, 0.0f);
}

int64_t frames_of(const Shapes& call, const Shape& spectrum) {
  return framing_of(call).frames_of(spectrum);
}

// The third operand is a spectrum whose shape the result takes, or of shape (0, 0).
Shape infer_stft(const Shapes& call) {
  const Shape x = call.shape(kInput), like = call.shape(kThird);
  const Shape spectrum = like == Shape{0, 0} ? framing_of(call).spectrum_of(x) : like;
  framing_of(call).require_pair(x, spectrum);
  return call.limited(spectrum);
}

void analyse(const Call& call, const Tensor& result, const Shape& spectrum, double power) {
  call.require(!framing_of(call).flat, "the framing must not be flat");
  if (result.size == 0) return;
  with_work(call, input(call, kInput), result.data, frames_of(call, spectrum),
            [&](auto& work, auto) { work.analyse(power); });
}

void stft(const Call& call) {
  const Shape spectrum = infer_stft(call);
  analyse(call, output(call, spectrum), spectrum, 0);
}

Shape infer_spectrogram(const Shapes& call) {
  Shape spectrum = call.limited(framing_of(call).spectrum_of(call.shape(kInput)));
  spectrum.pop_back();
  return spectrum;
}

void spectrogram(const Call& call) {
  const Tensor power = call.tensor(kThird);
  call.require(power.dtype == DType::kFloat64 && power.size == 1 &&
                   *static_cast<const double*>(power.data) > 0,
               "the 'power' must be one positive float64");
  analyse(call, output(call, infer_spectrogram(call)),
          framing_of(call).spectrum_of(call.shape(kInput)),
          *static_cast<const double*>(power.data));
}

void overlap_add(const Call& call, const Shape& signal, bool by_envelope) {
  const Tensor spectrum = input(call, kInput), result = output(call, signal);
  if (result.size == 0) return;
  with_work(call, result, spectrum.data, frames_of(call, spectrum.shape),
            [&](auto& work, auto) { work.overlap_add(by_envelope); });
}

Shape infer_stft_grad(const Shapes& call) {
  framing_of(call).require_pair(call.shape(kThird), call.shape(kInput));
  return call.limited(call.shape(kThird));
}

void stft_grad(const Call& call) { overlap_add(call, infer_stft_grad(call), false); }

// The third operand is the packed length, or 0 for all that the frames cover.
Shape infer_istft(const Shapes& call) {
  const Framing framing = framing_of(call);
  call.require(framing.padding == Padding::kConstant, "the padding must be constant");
  Shape signal = call.shape(kInput);
  const int64_t frames = framing.frames_of(signal), length = call.numbers(kThird, 1)[0];
  signal.resize(signal.size() - 3);
  const int64_t covered = (frames - 1) * framing.hop + framing.n_fft - 2 * framing.pad;
  signal.push_back(length ? length : frames == kUnknown ? kUnknown : covered);
  return call.limited(signal);
}

void istft(const Call& call) { overlap_add(call, infer_istft(call), true); }

Shape infer_envelope(const Shapes& call) {
  framing_of(call).require_pair(call.shape(kInput), call.shape(kThird));
  return call.limited(call.shape(kInput));
}

void divide_by_envelope(const Call& call) {
  const Tensor result = output(call, infer_envelope(call));
  if (result.size == 0) return;
  with_work(call, input(call, kInput), nullptr, frames_of(call, call.shape(kThird)),
            [&](auto& work, auto item) { work.divide(static_cast<decltype(item)*>(result.data)); });
}

Shape infer_window_grad(const Shapes& call) {
  framing_of(call).require_pair(call.shape(kInput), call.shape(kThird));
  return {framing_of(call).win_length};
}

void window_grad(const Call& call) {
  const Tensor result = output(call, infer_window_grad(call)), spectrum = input(call, kThird);
  if (spectrum.size == 0)
    return (void)std::fill_n(static_cast<char*>(result.data), result.bytes(), 0);
  with_work(
      call, input(call, kInput), spectrum.data, frames_of(call, spectrum.shape),
      [&](auto& work, auto item) { work.correlate(static_cast<decltype(item)*>(result.data)); });
}

}  // namespace
}  // namespace ms_ops

// (x, window, a spectrum of the result's shape or nothing, packed framing) -> spectrum
MS_OPS_KERNEL(MsOpsStft, "stft", 5, ms_ops::stft, ms_ops::infer_stft, in.at(0))
// (x, window, power, packed framing) -> magnitudes to that power
MS_OPS_KERNEL(MsOpsSpectrogram, "spectrogram", 5, ms_ops::spectrogram, ms_ops::infer_spectrogram,
              in.at(0))
// (spectrum, window, a signal of the result's shape, packed framing) -> signal
MS_OPS_KERNEL(MsOpsStftGrad, "stft", 5, ms_ops::stft_grad, ms_ops::infer_stft_grad, in.at(0))
// (spectrum, window, packed length, packed framing) -> signal
MS_OPS_KERNEL(MsOpsIstft, "istft", 5, ms_ops::istft, ms_ops::infer_istft, in.at(0))
// (x, window, a spectrum with the number of frames, packed framing) -> signal
MS_OPS_KERNEL(MsOpsDivideByEnvelope, "istft", 5, ms_ops::divide_by_envelope, ms_ops::infer_envelope,
              in.at(0))
// (x, a window of the result's shape, spectrum, packed framing) -> window
MS_OPS_KERNEL(MsOpsStftWindowGrad, "stft", 5, ms_ops::window_grad, ms_ops::infer_window_grad,
              in.at(0))
