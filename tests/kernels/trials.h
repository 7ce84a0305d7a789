// Random valid calls with their answers from plain loops, and ways to make a call hostile.
#pragma once

#include <random>

#include "harness.h"

using Answers = std::vector<std::vector<double>>;

struct Trial {
  Entry* entry;
  std::vector<Array> operands;
  // The values of the last operands, which are the results.
  std::function<Answers(const std::vector<Array>&)> answers;
};

class Trials {
 public:
  // `scale` stretches the longest extents, to reach threads, tiles and trees.
  Trials(Choose choose, int64_t scale)
      : choose_(std::move(choose)), scale_(scale), values_(choose_(256)) {}

  Trial next() {
    switch (choose_(7)) {
      case 0:
        return windows(false);
      case 1:
      case 2:
        return windows(true);
      case 3:
        return mask();
      case 4:
        return rows();
      default:
        return search();
    }
  }

  Trial windows(bool fold, const Shape& signal, int64_t size, int64_t step) {
    const int64_t outer = signal[0], length = signal[1], inner = signal[2];
    const int64_t count = (length - size) / step + 1;
    const std::string dtype = fold || choose_(4) ? any_float() : "uint8";
    const Shape frames{outer, count, inner, size};
    const auto source_of = [=](int64_t at) {
      const int64_t window = at / size / inner;
      return (window / count * length + window % count * step + at % size) * inner +
             at / size % inner;
    };
    if (!fold) {
      return {MsOpsUnfold,
              {noise(dtype, signal), packed({1, size, step}), Array(dtype, frames)},
              [=](const auto& in) {
                std::vector<double> out(in[2].size());
                for (size_t at = 0; at < out.size(); ++at) out[at] = in[0][source_of(at)];
                return Answers{out};
              }};
    }
    return {MsOpsUnfoldGrad,
            {noise(dtype, frames), packed({1, size, step}),
             Array("int8", {0, outer, length, inner}), Array(dtype, signal)},
            [=](const auto& in) {
              std::vector<double> out(in[3].size());
              for (int64_t at = 0; at < in[0].size(); ++at)
                out[source_of(at)] = in[0].summed(out[source_of(at)] + in[0][at]);
              for (double& sum : out) sum = in[0].stored(sum);
              return Answers{out};
            }};
  }

  // The kinds are sampling, neighbours and balls; for the styles, see `cloud`.
  Trial search(int64_t kind, int64_t style, int64_t batch, int64_t points, int64_t count) {
    const int64_t slots = kind == 0 ? count : extent(choose_(4) ? 12 : 90);
    const std::string dtype = pick({"float32", "float64"});
    const Array lengths =
        choose_(2) ? Array("int8", {0, 0}) : integers({batch}, points - points / 3, points / 3 + 1);
    Entry* const entries[] = {MsOpsFarthestPointSample, MsOpsKnnPoint, MsOpsQueryBallPoint};
    Trial trial{entries[kind],
                {cloud(dtype, batch, points, style), lengths, packed({slots})},
                [=](const auto& in) {
                  return kind == 0 ? sampled(in, slots) : neighbours(in, slots, kind == 2);
                }};
    auto& operands = trial.operands;
    operands.push_back(kind == 0 ? integers({batch}, 0, points - points / 3)
                                 : cloud(dtype, batch, count, choose_(2) ? style : 0));
    if (kind == 1) operands.emplace_back(dtype, Shape{batch, count, slots});
    if (kind == 2)
      operands.emplace_back(dtype, Shape{1}).set(0, std::ldexp(1.0, 2 - int(choose_(12))));
    operands.emplace_back("int32", kind == 0 ? Shape{batch, slots} : Shape{batch, count, slots});
    if (kind == 2) operands.emplace_back("int32", Shape{batch, count});
    return trial;
  }

  // Breaks a shape, a dtype, an index or the number of operands.
  void spoil(Trial& trial) {
    static const int64_t kOdd[] = {0,
                                   1,
                                   2,
                                   3,
                                   -1,
                                   -2,
                                   17,
                                   1 << 30,
                                   INT32_MAX,
                                   (int64_t{1} << 32) + 1,
                                   int64_t{1} << 58,
                                   INT64_MAX,
                                   INT64_MIN};
    const int64_t odd = kOdd[choose_(std::size(kOdd))];
    Array& victim = trial.operands[choose_(trial.operands.size())];
    Shape shape = victim.shape;
    std::string dtype = victim.dtype;
    switch (choose_(7)) {
      case 0:
        shape.insert(shape.begin() + choose_(shape.size() + 1), odd);
        break;
      case 1:
        if (!shape.empty()) shape.pop_back();
        break;
      case 2:
        if (!shape.empty()) shape[choose_(shape.size())] = odd;
        break;
      case 3:
        if (!shape.empty()) shape[choose_(shape.size())] ^= 1;
        break;
      case 4:
        dtype = pick({"float16", "float32", "float64", "int8", "int32", "int64", "complex64"});
        break;
      case 5:
        if (trial.operands.size() > 1) trial.operands.pop_back();
        return;
      default:
        if (victim.size() && victim.item() == 8) victim.put(choose_(victim.size()), odd);
        if (victim.size() && victim.item() == 4)
          victim.put(choose_(victim.size()), std::int32_t(odd));
        return;
    }
    if (elements(shape) > 1 << 20) return;
    Array changed(dtype, shape);
    std::copy_n(victim.bytes.begin(), std::min(victim.bytes.size(), changed.bytes.size()),
                changed.bytes.begin());
    victim = changed;
  }

 private:
  std::string pick(std::initializer_list<const char*> names) {
    return names.begin()[choose_(names.size())];
  }
  std::string any_float() { return pick({"float32", "float16", "bfloat16", "float64"}); }
  int64_t extent(int64_t most) {
    return choose_(3) ? 1 + choose_(most) : 1 + choose_(std::min<int64_t>(most, 4));
  }

  // Ordinary numbers, or any bits at all: NaN, inf and subnormals too.
  Array noise(const std::string& dtype, const Shape& shape) {
    Array array(dtype, shape);
    const bool tame = choose_(3);
    for (char& byte : array.bytes) byte = char(values_());
    for (int64_t top = array.item() - 1; tame && top < int64_t(array.bytes.size());
         top += array.item()) {
      array.bytes[top] = char((array.bytes[top] & 0x80) | 0x3F);
    }
    return array;
  }

  Array integers(const Shape& shape, int64_t least, int64_t count) {
    Array array(pick({"int32", "int64"}), shape);
    for (int64_t at = 0; at < array.size(); ++at) array.set(at, least + values_() % count);
    return array;
  }

  Trial windows(bool fold) {
    const int64_t inner = choose_(2) ? 1 : extent(choose_(4) ? 20 : 40 * scale_),
                  outer = choose_(12) ? extent(5) : 0;
    const int64_t length = extent(std::max<int64_t>(12, 300 * scale_ * scale_ / inner / 4));
    const int64_t size = choose_(20) ? extent(std::min(length, choose_(3) ? 40 : 400 * scale_)) : 0;
    // Keeps the windows from outgrowing the signal too far.
    const int64_t step = choose_(20) ? extent(size + 9) + size / 40 : int64_t{1} << 57;
    return windows(fold, {outer, length, inner}, size, step);
  }

  Trial mask() {
    const std::string dtype = choose_(2) ? any_float() : pick({"int32", "int8", "uint8"});
    const Shape full{extent(4), extent(9), extent(150 * scale_ * scale_)};
    Shape x = full, y = full;
    for (int axis = 0; axis < 3; ++axis) {
      if (choose_(3) == 0) (choose_(2) ? x : y)[axis] = 1;
    }
    const auto place = [=](int64_t at, const Shape& s) {
      return (at / full[2] / full[1] % s[0] * s[1] + at / full[2] % full[1] % s[1]) * s[2] +
             at % full[2] % s[2];
    };
    const bool alone = choose_(4) == 0;
    Trial trial{
        alone ? MsOpsRelu : MsOpsReluGradV3, {noise(dtype, alone ? full : x)}, [=](const auto& in) {
          const Array &sign = in[0], &value = in[in.size() - 2];
          std::vector<double> out(in.back().size());
          for (size_t at = 0; at < out.size(); ++at)
            out[at] = sign[place(at, sign.shape)] > 0 ? value[place(at, value.shape)] : 0;
          return Answers{out};
        }};
    if (!alone) trial.operands.push_back(noise(dtype, y));
    trial.operands.emplace_back(dtype, full);
    return trial;
  }

  Trial rows() {
    const int64_t batch = extent(3), points = extent(30 * scale_), count = extent(30 * scale_),
                  kind = choose_(5);
    const int64_t channels = count < 5 && points < 5 ? extent(600 * scale_) : extent(70);
    const std::string dtype = any_float(), wide = dtype == "float64" ? dtype : "float32";
    const Shape table{batch, points, channels}, corners{batch, count, 3},
        list{batch, count, channels}, groups{batch, count, 3, channels};
    Entry* const entries[] = {MsOpsGroupPoint, MsOpsScatterPoint, MsOpsThreeInterpolate,
                              MsOpsThreeInterpolateGrad, MsOpsThreeDot};
    Trial trial{
        entries[kind], {noise(dtype, table), integers(corners, 0, points)}, [=](const auto& in) {
          const Array& like = in[0];
          std::vector<double> out(in.back().size(), kind == 2 ? -0.0 : 0.0);
          for (int64_t entry = 0; entry < in[1].size(); ++entry) {
            const int64_t row = (entry / 3 / count * points + int64_t(in[1][entry])) * channels,
                          query = entry / 3 * channels;
            // The order of a dot product's additions is part of its contract: 16 parts, halved.
            double parts[16] = {}, tail = 0;
            const auto add = [&](double& sum, double a, double b) {
              sum = like.summed(sum + like.summed(a * b));
            };
            const auto settle = [&] {
              for (int half = 8; half; half /= 2)
                for (int part = 0; part < half; ++part) add(parts[part], parts[part + half], 1);
              tail = parts[0];
            };
            for (int64_t c = 0; c < channels; ++c) {
              if (kind == 0) out[entry * channels + c] = like[row + c];
              if (kind == 1) add(out[row + c], in[2][entry * channels + c], 1);
              if (kind == 2) add(out[query + c], in[2][entry], like[row + c]);
              if (kind == 3) add(out[row + c], in[2][entry], in[3][query + c]);
              if (kind == 4)
                add(c < channels / 16 * 16 ? parts[c % 16] : tail, like[row + c], in[2][query + c]);
              if (kind == 4 && c + 1 == channels / 16 * 16) settle();
            }
            if (kind == 4) out[entry] = tail;
          }
          for (double& sum : out) sum = in.back().stored(sum);
          return Answers{out};
        }};
    if (kind == 2 || kind == 3) trial.operands.push_back(noise(wide, corners));
    if (kind == 1 || kind >= 3) trial.operands.push_back(noise(dtype, kind == 1 ? groups : list));
    const Shape results[] = {groups, table, list, table, corners};
    trial.operands.emplace_back(kind == 4 ? wide : dtype, results[kind]);
    return trial;
  }

  // Lattices are full of ties. The others are flat, collinear, all equal, clustered or wild.
  Array cloud(const std::string& dtype, int64_t batch, int64_t count, int64_t style) {
    if (style == 6) return noise(dtype, {batch, count, 3});
    Array xyz(dtype, {batch, count, 3});
    for (int64_t at = 0; at < xyz.size(); ++at) {
      const double smooth = values_() / 4294967296.0, lattice = values_() % 7 / 7.0;
      const double kinds[] = {
          smooth, lattice, at % 3 ? smooth : 1, at % 3 ? 1 : smooth, 1, lattice + smooth * 1e-4};
      const double outliers[] = {NAN, INFINITY, -INFINITY, 1e30, -3e38, 1e6};
      xyz.set(at, values_() % 400 ? kinds[style] : outliers[values_() % 6]);
    }
    return xyz;
  }

  Trial search() {
    const bool large = choose_(4) == 0;
    const int64_t batch = extent(large ? 2 : 9),
                  points = large ? 400 + choose_(250 * scale_) : extent(60);
    const int64_t count = large ? 192 + choose_(20) : extent(20), kind = choose_(3),
                  style = choose_(7);
    return search(kind, style, batch, points, count);
  }

  // (squared distance, index) of the usable points of a cloud; none if `from` is not finite.
  static std::vector<std::pair<double, int64_t>> distances(const std::vector<Array>& in, int64_t b,
                                                           const Array& from, int64_t at) {
    const Array& xyz = in[0];
    std::vector<std::pair<double, int64_t>> found;
    for (int64_t id = 0; id < (in[1].size() ? in[1][b] : xyz.shape[1]); ++id) {
      double sum = 0;
      bool finite = true;
      for (int axis = 0; axis < 3; ++axis) {
        const double p = xyz[(b * xyz.shape[1] + id) * 3 + axis], q = from[at * 3 + axis],
                     gap = xyz.summed(p - q);
        finite = finite && std::isfinite(p) && std::isfinite(q);
        sum = xyz.summed(sum + xyz.summed(gap * gap));
      }
      if (finite) found.emplace_back(sum, id);
    }
    return found;
  }

  static Answers sampled(const std::vector<Array>& in, int64_t slots) {
    std::vector<double> out;
    const int64_t points = in[0].shape[1];
    Array origin(in[0].dtype, {3});
    for (int axis = 0; axis < 3; ++axis) origin.set(axis, 0);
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

  static Answers neighbours(const std::vector<Array>& in, int64_t slots, bool ball) {
    std::vector<double> first, second;
    for (int64_t query = 0; query < in[3].size() / 3; ++query) {
      auto found = distances(in, query / in[3].shape[1], in[3], query);
      if (ball)
        found.erase(std::remove_if(found.begin(), found.end(),
                                   [&](auto f) { return !(f.first < in[4][0]); }),
                    found.end());
      if (ball) second.push_back(std::min<int64_t>(found.size(), slots));
      const auto kept = found.begin() + std::min<int64_t>(found.size(), slots);
      if (!ball) std::partial_sort(found.begin(), kept, found.end());
      const std::pair<double, int64_t> spare{INFINITY,
                                             ball && !found.empty() ? found[0].second : 0};
      found.resize(slots, spare);
      for (auto [squared, id] : found) {
        first.push_back(ball ? id : squared);
        if (!ball) second.push_back(id);
      }
    }
    return {first, second};
  }

  Choose choose_;
  int64_t scale_;
  std::mt19937 values_;
};

// Runs a valid call on an instruction set, if this CPU has it, and compares with the answers.
inline void verify(const Trial& trial, const Answers& answers, const char* set, int threads) {
  if (!MsOpsUseInstructionSet(set)) return;
  MsOpsUseThreads(threads);
  std::vector<Array> operands = trial.operands;
  const std::string complaint = launch(trial.entry, operands);
  expect(complaint.empty(), complaint.c_str());
  const size_t inputs = operands.size() - answers.size();
  for (size_t n = 0; n < inputs; ++n)
    expect(operands[n].bytes == trial.operands[n].bytes, "an input was changed");
  for (size_t n = 0; n < answers.size(); ++n) {
    for (size_t at = 0; at < answers[n].size(); ++at) {
      if (same(operands[inputs + n][at], answers[n][at])) continue;
      std::fprintf(stderr, "%s, %d threads, %s element %zu: %a, not %a\n", set, threads,
                   operands[0].dtype.c_str(), at, operands[inputs + n][at], answers[n][at]);
      expect(false, "a result differs from the plain loops");
    }
  }
}

// A hostile call may run or be refused; it may not crash. Returns whether it was refused.
inline bool survive(Trial& trial) {
  const bool refused = !launch(trial.entry, trial.operands).empty();
  std::vector<Array> operands = trial.operands;
  operands.resize(6, Array("int8", {}));
  Arguments a(operands);
  for (auto infer : {MsOpsUnfoldInferShape, MsOpsUnfoldGradInferShape, MsOpsReluGradV3InferShape,
                     MsOpsGroupPointInferShape, MsOpsThreeInterpolateGradInferShape,
                     MsOpsFarthestPointSampleInferShape}) {
    try {
      expect(infer(a.ranks.data(), a.shapes.data(), nullptr).size() <= 8,
             "an inferred rank is over the limit");
    } catch (const std::invalid_argument&) {
    }
  }
  return refused;
}

constexpr const char* kInstructionSets[] = {"baseline", "avx2", "avx512"};
