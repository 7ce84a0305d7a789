// Calls of the derivatives of neighbours' distances, and of the Chamfer distance's means.
#pragma once

#include "draw.h"

inline Trial distance_trial(Draw& draw) {
  const int64_t batch = draw.extent(4), points = draw.extent(30 * draw.scale),
                axes = draw.extent(5);
  const int64_t count = draw.extent(30 * draw.scale), slots = draw.extent(4);
  const std::string dtype = draw.pick({"float32", "float64"});
  const Array xyz = draw.between(dtype, {batch, points, axes}, -1, 1),
              of_xyz = draw.between(dtype, xyz.shape, -1, 1);
  const Array queries = draw.between(dtype, {batch, count, axes}, -1, 1),
              of_queries = draw.between(dtype, queries.shape, -1, 1);
  Array idx("int32", {batch, count, slots}), squared = draw.between(dtype, idx.shape, 0, 1);
  const Array weights = draw.between(dtype, idx.shape, -1, 1);
  std::vector<double> for_xyz(xyz.size()), for_queries(queries.size()), slopes(idx.size());
  for (int64_t slot = 0; slot < idx.size(); ++slot) {
    idx.set(slot, draw.values() % points);
    if (draw.values() % 8 == 0) squared.set(slot, INFINITY);
    for (int64_t axis = 0; axis < axes && std::isfinite(squared[slot]); ++axis) {
      const int64_t q = slot / slots * axes + axis,
                    p = (slot / slots / count * points + int64_t(idx[slot])) * axes + axis;
      const double twice = 2 * (queries[q] - xyz[p]);
      for_queries[q] += weights[slot] * twice;
      for_xyz[p] -= weights[slot] * twice;
      slopes[slot] += twice * (of_queries[q] - of_xyz[p]);
    }
  }
  const auto constant = [](Answers answers) { return [=](const auto&) { return answers; }; };
  if (draw.choose(2)) {
    return {MsOpsDistanceGrad,
            {xyz, queries, idx, squared, weights, xyz, queries},
            constant({for_xyz, for_queries}),
            1e-5};
  }
  return {MsOpsDistanceSlope,
          {xyz, queries, idx, squared, of_xyz, of_queries, weights},
          constant({slopes}),
          1e-5};
}

inline Trial mean_trial(Draw& draw) {
  const int64_t batch = draw.extent(4), points = draw.extent(30);
  const std::string dtype = draw.pick({"float32", "float64"});
  const Array rows = draw.between(dtype, {batch, points, 1}, 0, 1),
              totals = draw.between(dtype, {batch}, 0, 1);
  const Array lengths = draw.choose(2) ? Array("int8", {0, 0}) : draw.integers({batch}, 1, points);
  const bool shares = draw.choose(2);
  return {shares ? MsOpsRowShares : MsOpsRowMeans,
          {rows, lengths, totals, shares ? rows : totals},
          [=](const auto&) {
            std::vector<double> means, shared(rows.size());
            for (int64_t b = 0; b < batch; ++b) {
              const double length = lengths.size() ? lengths[b] : points;
              means.push_back(totals[b]);
              for (int64_t n = 0; n < length; ++n) {
                means[b] += rows[b * points + n] / length;
                shared[b * points + n] = totals[b] / length;
              }
            }
            return Answers{shares ? shared : means};
          },
          1e-6};
}
