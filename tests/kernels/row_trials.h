// Calls of the operators that move rows by index. Each takes a table and (batch, count, 3) indices.
#pragma once

#include "draw.h"

// The first item of an index's row in the table, and of its query's row in a list.
struct RowPair {
  int64_t entry, table, list, channels;
};

template <class Body> void for_each_index(const std::vector<Array>& in, Body body) {
  const int64_t points = in[0].shape[1], channels = in[0].shape[2], count = in[1].shape[1];
  for (int64_t entry = 0; entry < in[1].size(); ++entry) {
    const int64_t row = entry / 3 / count * points + int64_t(in[1][entry]);
    body(RowPair{entry, row * channels, entry / 3 * channels, channels});
  }
}

inline void add_product(const Array& like, double& sum, double a, double b) {
  sum = like.summed(sum + like.summed(a * b));
}

// Answers that begin as `start`, and are made by step(in, out, rows, channel).
template <class Step> auto by_channel(double start, Step step) {
  return [=](const std::vector<Array>& in) {
    std::vector<double> out(in.back().size(), start);
    for_each_index(in, [&](RowPair rows) {
      for (int64_t c = 0; c < rows.channels; ++c) step(in, out, rows, c);
    });
    for (double& sum : out) sum = in.back().stored(sum);
    return Answers{out};
  };
}

// The order of a dot product's additions is part of its contract: 16 parts, halved, then the rest.
inline Answers dot_products(const std::vector<Array>& in) {
  std::vector<double> out(in.back().size());
  for_each_index(in, [&](RowPair rows) {
    const int64_t whole = rows.channels / 16 * 16;
    double parts[16] = {};
    const auto add = [&](double& sum, int64_t c) {
      add_product(in[0], sum, in[0][rows.table + c], in[2][rows.list + c]);
    };
    for (int64_t c = 0; c < whole; ++c) add(parts[c % 16], c);
    for (int half = 8; half; half /= 2) {
      for (int part = 0; part < half; ++part)
        add_product(in[0], parts[part], parts[part + half], 1);
    }
    for (int64_t c = whole; c < rows.channels; ++c) add(parts[0], c);
    out[rows.entry] = parts[0];
  });
  return {out};
}

inline Trial row_trial(Draw& draw) {
  const int64_t batch = draw.extent(3), points = draw.extent(30 * draw.scale);
  const int64_t count = draw.extent(30 * draw.scale);
  const int64_t channels = draw.extent(count < 5 && points < 5 ? 600 * draw.scale : 70);
  const std::string dtype = draw.any_float(), wide = dtype == "float64" ? dtype : "float32";
  const Array table = draw.noise(dtype, {batch, points, channels});
  const Array indices = draw.integers({batch, count, 3}, 0, points);
  const Array weights = draw.noise(wide, indices.shape);
  const Array list = draw.noise(dtype, {batch, count, channels});
  const Array groups = draw.noise(dtype, {batch, count, 3, channels});
  switch (draw.choose(5)) {
    case 0:
      return {MsOpsGroupPoint,
              {table, indices, groups},
              by_channel(0, [](auto& in, auto& out, RowPair r, int64_t c) {
                out[r.entry * r.channels + c] = in[0][r.table + c];
              })};
    case 1:
      return {MsOpsScatterPoint,
              {table, indices, groups, table},
              by_channel(0, [](auto& in, auto& out, RowPair r, int64_t c) {
                add_product(in[0], out[r.table + c], in[2][r.entry * r.channels + c], 1);
              })};
    case 2:
      return {MsOpsThreeInterpolate,
              {table, indices, weights, list},
              by_channel(-0.0, [](auto& in, auto& out, RowPair r, int64_t c) {
                add_product(in[0], out[r.list + c], in[2][r.entry], in[0][r.table + c]);
              })};
    case 3:
      return {MsOpsThreeInterpolateGrad,
              {table, indices, weights, list, table},
              by_channel(0, [](auto& in, auto& out, RowPair r, int64_t c) {
                add_product(in[0], out[r.table + c], in[2][r.entry], in[3][r.list + c]);
              })};
    default:
      return {MsOpsThreeDot, {table, indices, list, weights}, dot_products};
  }
}
