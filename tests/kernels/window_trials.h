// Calls of unfold, unfold_grad and the ReLU operators.
#pragma once

#include "draw.h"

inline Trial window_trial(Draw& draw, bool gradient, const Shape& signal, int64_t size,
                          int64_t step) {
  const int64_t outer = signal[0], length = signal[1], inner = signal[2];
  const int64_t count = (length - size) / step + 1;
  const std::string dtype = gradient || draw.choose(4) ? draw.any_float() : "uint8";
  const Shape frames{outer, count, inner, size};
  const auto source_of = [=](int64_t at) {
    const int64_t window = at / size / inner;
    return (window / count * length + window % count * step + at % size) * inner +
           at / size % inner;
  };
  if (!gradient) {
    return {MsOpsUnfold,
            {draw.noise(dtype, signal), packed({1, size, step}), Array(dtype, frames)},
            [=](const auto& in) {
              std::vector<double> out(in[2].size());
              for (size_t at = 0; at < out.size(); ++at) out[at] = in[0][source_of(at)];
              return Answers{out};
            }};
  }
  return {MsOpsUnfoldGrad,
          {draw.noise(dtype, frames), packed({1, size, step}),
           Array("int8", {0, outer, length, inner}), Array(dtype, signal)},
          [=](const auto& in) {
            std::vector<double> out(in[3].size());
            for (int64_t at = 0; at < in[0].size(); ++at)
              out[source_of(at)] = in[0].summed(out[source_of(at)] + in[0][at]);
            for (double& sum : out) sum = in[0].stored(sum);
            return Answers{out};
          }};
}

inline Trial window_trial(Draw& draw, bool gradient) {
  const int64_t inner = draw.choose(2) ? 1 : draw.extent(draw.choose(4) ? 20 : 40 * draw.scale),
                outer = draw.choose(12) ? draw.extent(5) : 0;
  const int64_t length =
      draw.extent(std::max<int64_t>(12, 300 * draw.scale * draw.scale / inner / 4));
  const int64_t size =
      draw.choose(20) ? draw.extent(std::min(length, draw.choose(3) ? 40 : 400 * draw.scale)) : 0;
  // Keeps the windows from outgrowing the signal too far.
  const int64_t step = draw.choose(20) ? draw.extent(size + 9) + size / 40 : int64_t{1} << 57;
  return window_trial(draw, gradient, {outer, length, inner}, size, step);
}

inline Trial relu_trial(Draw& draw) {
  const std::string dtype =
      draw.choose(2) ? draw.any_float() : draw.pick({"int32", "int8", "uint8"});
  const Shape full{draw.extent(4), draw.extent(9), draw.extent(150 * draw.scale * draw.scale)};
  Shape x = full, y = full;
  for (int axis = 0; axis < 3; ++axis) {
    if (draw.choose(3) == 0) (draw.choose(2) ? x : y)[axis] = 1;
  }
  const auto place = [=](int64_t at, const Shape& s) {
    return (at / full[2] / full[1] % s[0] * s[1] + at / full[2] % full[1] % s[1]) * s[2] +
           at % full[2] % s[2];
  };
  const bool alone = draw.choose(4) == 0;
  Trial trial{alone ? MsOpsRelu : MsOpsReluGradV3,
              {draw.noise(dtype, alone ? full : x)},
              [=](const auto& in) {
                const Array &sign = in[0], &value = in[in.size() - 2];
                std::vector<double> out(in.back().size());
                for (size_t at = 0; at < out.size(); ++at)
                  out[at] = sign[place(at, sign.shape)] > 0 ? value[place(at, value.shape)] : 0;
                return Answers{out};
              }};
  if (!alone) trial.operands.push_back(draw.noise(dtype, y));
  trial.operands.emplace_back(dtype, full);
  return trial;
}
