// Calls of unfold and unfold_grad over several axes, of im2col and of col2im.
#pragma once

#include "draw.h"

// With `most` elements in the patches, roughly.
inline Trial patch_trial(Draw& draw, int64_t most) {
  const bool columns = draw.choose(2), gradient = draw.choose(2), mean = columns && draw.choose(2);
  const int64_t count = 1 + draw.choose(columns || draw.choose(8) ? 3 : 4);
  const int64_t rank =
      count + (columns ? 1 + draw.choose(2) : draw.choose(std::min<int64_t>(9 - 2 * count, 4)));
  std::vector<int64_t> order(rank);
  for (int64_t a = 0; a < rank; ++a) order[a] = a;
  for (int64_t a = 1; a < rank && !columns; ++a) {
    if (draw.choose(2)) std::swap(order[a], order[draw.choose(a)]);
  }
  struct Slide {
    int64_t axis, size, step, dilation, before;
  };
  std::vector<Slide> slides(count);
  std::vector<Array> packs(4, Array("int8", {0}));
  Shape signal(rank), windows(rank), sizes(count);
  // The axes share the budget, from the innermost window on.
  for (int64_t n = rank - 1; n >= 0; --n) {
    const int64_t a = order[n], number = n - (rank - count);
    const int64_t room = std::max<int64_t>(
        2, n && draw.choose(4) ? 3 * std::pow(most, 1.0 / (n + 1)) : most / (n + 1));
    if (number < 0) {
      windows[a] = signal[a] = draw.choose(40) ? draw.extent(room) : 0;
      most /= std::max<int64_t>(signal[a], 1);
      continue;
    }
    const int64_t size = draw.extent(std::min<int64_t>(room, draw.choose(6) ? 9 : 70));
    const int64_t step = draw.choose(2) ? draw.extent(2) : draw.extent(size + 3);
    const int64_t dilation = draw.choose(3) ? 1 : draw.choose(12) ? draw.extent(5) : 1 << 24;
    const int64_t span = (size - 1) * dilation + 1, same = draw.choose(4) == 0;
    signal[a] = draw.extent(std::max<int64_t>(room / size, 3) * step) +
                (span < 400 && !same) * (span - 1) * draw.choose(2);
    const int64_t lacking = std::max<int64_t>(span - signal[a], 0);
    int64_t before = lacking / 2 + draw.choose(2) * draw.choose(size + 2);
    const int64_t after = (lacking + 1) / 2 + draw.choose(2) * draw.choose(size + 2);
    packs[number] = Array("int8", {0, a, size, step, dilation, before, after, same});
    windows[a] =
        same ? (signal[a] + step - 1) / step : (before + signal[a] + after - span) / step + 1;
    if (same) before = std::max<int64_t>((windows[a] - 1) * step + span - signal[a], 0) / 2;
    slides[number] = {a, sizes[number] = size, step, dilation, before};
    most /= windows[a] * size;
  }
  // The patches' axes, and which axis of the signal each one moves along, and how far.
  Shape spread = windows, along(rank), by(rank, 1);
  for (int64_t a = 0; a < rank; ++a) along[a] = a;
  for (const Slide& slide : slides) by[slide.axis] = slide.step;
  for (int64_t n = 0, at = columns ? rank - count : rank; n < count; ++n, ++at) {
    spread.insert(spread.begin() + at, slides[n].size);
    along.insert(along.begin() + at, slides[n].axis);
    by.insert(by.begin() + at, slides[n].dilation);
  }
  Shape patches = spread;
  if (columns) {
    patches.resize(rank - count);
    patches.back() *= elements(sizes);
    patches.push_back(elements(Shape(windows.end() - count, windows.end())));
  }
  const auto source_of = [=](int64_t at) {
    int64_t position[8] = {}, place = 0;
    for (const Slide& slide : slides) position[slide.axis] = -slide.before;
    for (size_t n = spread.size(); n-- > 0; at /= spread[n])
      position[along[n]] += at % spread[n] * by[n];
    for (int64_t a = 0; a < rank; ++a) {
      if (position[a] < 0 || position[a] >= signal[a]) return int64_t{-1};
      place = place * signal[a] + position[a];
    }
    return place;
  };
  const std::string dtype = gradient || draw.choose(4) ? draw.any_float() : "uint8";
  Trial trial{columns ? MsOpsIm2Col : MsOpsUnfoldAxes,
              {draw.noise(dtype, gradient ? patches : signal)},
              [=](const auto& in) {
                std::vector<double> out(in.back().size()), terms(out.size());
                for (int64_t at = 0; at < elements(patches); ++at) {
                  const int64_t place = source_of(at);
                  if (place < 0) continue;
                  if (!gradient) out[at] = in[0][place];
                  if (gradient) out[place] = in[0].summed(out[place] + in[0][at]), ++terms[place];
                }
                for (size_t at = 0; gradient && at < out.size(); ++at)
                  out[at] =
                      in[0].stored(in[0].summed(out[at] / (mean ? std::max(terms[at], 1.0) : 1)));
                return Answers{out};
              }};
  trial.operands.insert(trial.operands.end(), packs.begin(), packs.end());
  if (gradient) {
    trial.entry = mean ? MsOpsCol2ImMean : columns ? MsOpsCol2Im : MsOpsUnfoldAxesGrad;
    Shape extents = signal;
    extents.insert(extents.begin(), 0);
    trial.operands.emplace_back("int8", extents);
  }
  trial.operands.emplace_back(dtype, gradient ? signal : patches);
  return trial;
}
