// Calls of the point searches.
#pragma once

#include "draw.h"

// Lattices are full of ties. The others are flat, collinear, all equal, clustered or wild.
inline Array cloud(Draw& draw, const std::string& dtype, int64_t batch, int64_t count, int64_t axes,
                   int64_t style) {
  if (style == 6) return draw.noise(dtype, {batch, count, axes});
  Array xyz(dtype, {batch, count, axes});
  for (int64_t at = 0; at < xyz.size(); ++at) {
    const double smooth = draw.values() / 4294967296.0, lattice = draw.values() % 7 / 7.0;
    const double kinds[] = {smooth,
                            lattice,
                            at % axes ? smooth : 1,
                            at % axes ? 1 : smooth,
                            1,
                            lattice + smooth * 1e-4};
    const double outliers[] = {NAN, INFINITY, -INFINITY, 1e30, -3e38, 1e6};
    xyz.set(at, draw.values() % 400 ? kinds[style] : outliers[draw.values() % 6]);
  }
  return xyz;
}

// (squared distance, index) of the usable points of a cloud; none if `from` is not finite.
inline std::vector<std::pair<double, int64_t>> distances(const std::vector<Array>& in, int64_t b,
                                                         const Array& from, int64_t at) {
  const Array& xyz = in[0];
  std::vector<std::pair<double, int64_t>> found;
  for (int64_t id = 0; id < (in[1].size() ? in[1][b] : xyz.shape[1]); ++id) {
    double sum = 0;
    bool finite = true;
    for (int axis = 0; axis < xyz.shape[2]; ++axis) {
      const double p = xyz[(b * xyz.shape[1] + id) * xyz.shape[2] + axis],
                   q = from[at * xyz.shape[2] + axis], gap = xyz.summed(p - q);
      finite = finite && std::isfinite(p) && std::isfinite(q);
      sum = xyz.summed(sum + xyz.summed(gap * gap));
    }
    if (finite) found.emplace_back(sum, id);
  }
  return found;
}

inline Answers sampled(const std::vector<Array>& in, int64_t slots) {
  std::vector<double> out;
  const int64_t points = in[0].shape[1];
  Array origin(in[0].dtype, {in[0].shape[2]});
  for (int axis = 0; axis < origin.size(); ++axis) origin.set(axis, 0);
  for (int64_t b = 0; b < in[0].shape[0]; ++b) {
    std::vector<double> nearest(points, -1);
    for (auto [squared, id] : distances(in, b, origin, 0)) nearest[id] = INFINITY;
    for (int64_t turn = 0, latest = int64_t(in[3][b]); turn < slots; ++turn) {
      out.push_back(latest);
      for (auto [squared, id] : distances(in, b, in[0], b * points + latest))
        nearest[id] = std::min(nearest[id], squared);
      const auto best = std::max_element(nearest.begin(), nearest.end());
      latest = *best > 0 ? best - nearest.begin() : 0;
    }
  }
  return {out};
}

inline Answers neighbours(const std::vector<Array>& in, int64_t slots, bool ball) {
  std::vector<double> first, second;
  for (int64_t query = 0; query < in[3].size() / in[3].shape[2]; ++query) {
    auto found = distances(in, query / in[3].shape[1], in[3], query);
    if (ball)
      found.erase(
          std::remove_if(found.begin(), found.end(), [&](auto f) { return !(f.first < in[4][0]); }),
          found.end());
    if (ball) second.push_back(std::min<int64_t>(found.size(), slots));
    const auto kept = found.begin() + std::min<int64_t>(found.size(), slots);
    if (!ball) std::partial_sort(found.begin(), kept, found.end());
    const std::pair<double, int64_t> spare{INFINITY, ball && !found.empty() ? found[0].second : 0};
    found.resize(slots, spare);
    for (auto [squared, id] : found) {
      first.push_back(ball ? id : squared);
      if (!ball) second.push_back(id);
    }
  }
  return {first, second};
}

// The kinds are sampling, neighbours and balls; for the styles, see `cloud`.
inline Trial search_trial(Draw& draw, int64_t kind, int64_t style, int64_t batch, int64_t points,
                          int64_t count, int64_t axes = 3, int64_t wanted = 0) {
  const int64_t slots = wanted ? wanted : kind == 0 ? count : draw.extent(draw.choose(4) ? 12 : 90);
  const std::string dtype = draw.pick({"float32", "float64"});
  const Array lengths = draw.choose(2)
                            ? Array("int8", {0, 0})
                            : draw.integers({batch}, points - points / 3, points / 3 + 1);
  Entry* const entries[] = {MsOpsFarthestPointSample, MsOpsKnnPoint, MsOpsQueryBallPoint};
  Trial trial{entries[kind],
              {cloud(draw, dtype, batch, points, axes, style), lengths, packed({slots})},
              [=](const auto& in) {
                return kind == 0 ? sampled(in, slots) : neighbours(in, slots, kind == 2);
              }};
  auto& operands = trial.operands;
  operands.push_back(kind == 0
                         ? draw.integers({batch}, 0, points - points / 3)
                         : cloud(draw, dtype, batch, count, axes, draw.choose(2) ? style : 0));
  if (kind == 1) operands.emplace_back(dtype, Shape{batch, count, slots});
  if (kind == 2)
    operands.emplace_back(dtype, Shape{1}).set(0, std::ldexp(1.0, 2 - int(draw.choose(12))));
  operands.emplace_back("int32", kind == 0 ? Shape{batch, slots} : Shape{batch, count, slots});
  if (kind == 2) operands.emplace_back("int32", Shape{batch, count});
  return trial;
}

inline Trial search_trial(Draw& draw) {
  const bool large = draw.choose(4) == 0;
  const int64_t batch = draw.extent(large ? 2 : 9),
                points = large ? 400 + draw.choose(250 * draw.scale) : draw.extent(60);
  const int64_t count = large ? 192 + draw.choose(150) : draw.extent(20), kind = draw.choose(3),
                style = draw.choose(7);
  return search_trial(draw, kind, style, batch, points, count, draw.choose(2) ? 3 : draw.extent(9));
}
