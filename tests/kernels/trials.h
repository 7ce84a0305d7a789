// Picks a valid call and verifies it, or makes it hostile.
#pragma once

#include "distance_trials.h"
#include "patch_trials.h"
#include "row_trials.h"
#include "search_trials.h"
#include "stft_trials.h"
#include "window_trials.h"

inline Trial any_trial(Draw& draw) {
  const int64_t kind = draw.choose(12);
  if (kind >= 10) return patch_trial(draw, 1000 * draw.scale);
  if (kind == 9) return draw.choose(2) ? distance_trial(draw) : mean_trial(draw);
  if (kind >= 7) return stft_trial(draw);
  if (kind < 3) return window_trial(draw, kind > 0);
  if (kind == 3) return relu_trial(draw);
  return kind == 4 ? row_trial(draw) : search_trial(draw);
}

// Breaks a shape, a dtype, an index or the number of operands.
inline void spoil(Draw& draw, Trial& trial) {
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
  const int64_t odd = kOdd[draw.choose(std::size(kOdd))];
  Array& victim = trial.operands[draw.choose(trial.operands.size())];
  Shape shape = victim.shape;
  std::string dtype = victim.dtype;
  switch (draw.choose(7)) {
    case 0:
      shape.insert(shape.begin() + draw.choose(shape.size() + 1), odd);
      break;
    case 1:
      if (!shape.empty()) shape.pop_back();
      break;
    case 2:
      if (!shape.empty()) shape[draw.choose(shape.size())] = odd;
      break;
    case 3:
      if (!shape.empty()) shape[draw.choose(shape.size())] ^= 1;
      break;
    case 4:
      dtype = draw.pick({"float16", "float32", "float64", "int8", "int32", "int64", "complex64"});
      break;
    case 5:
      if (trial.operands.size() > 1) trial.operands.pop_back();
      return;
    default:
      if (victim.size() && victim.item() == 8) victim.put(draw.choose(victim.size()), odd);
      if (victim.size() && victim.item() == 4)
        victim.put(draw.choose(victim.size()), std::int32_t(odd));
      return;
  }
  if (elements(shape) > 1 << 20) return;
  Array changed(dtype, shape);
  std::copy_n(victim.bytes.begin(), std::min(victim.bytes.size(), changed.bytes.size()),
              changed.bytes.begin());
  victim = changed;
}

// Runs a valid call on an instruction set, if this CPU has it, and compares with the answers.
// Returns the bytes of its last result.
inline std::vector<char> verify(const Trial& trial, const Answers& answers, const char* set,
                                int threads) {
  if (!MsOpsUseInstructionSet(set)) return {};
  MsOpsUseThreads(threads);
  std::vector<Array> operands = trial.operands;
  const size_t inputs = operands.size() - answers.size();
  for (size_t n = inputs; n < operands.size(); ++n)
    operands[n] = Array(operands[n].dtype, operands[n].shape);
  const std::string complaint = launch(trial.entry, operands);
  expect(complaint.empty(), complaint.c_str());
  for (size_t n = 0; n < inputs; ++n)
    expect(operands[n].bytes == trial.operands[n].bytes, "an input was changed");
  for (size_t n = 0; n < answers.size(); ++n) {
    double largest = 1;
    for (const double answer : answers[n]) largest = std::max(largest, std::fabs(answer));
    for (size_t at = 0; at < answers[n].size(); ++at) {
      const double got = operands[inputs + n][at], wanted = answers[n][at];
      if (same(got, wanted) || std::fabs(got - wanted) < trial.tolerance * largest) continue;
      std::fprintf(stderr, "%s, %d threads, %s element %zu: %a, not %a\n", set, threads,
                   operands[0].dtype.c_str(), at, got, wanted);
      expect(false, "a result differs from the plain loops");
    }
  }
  return operands.back().bytes;
}

// A hostile call may run or be refused; it may not crash. Returns whether it was refused.
inline bool survive(Trial& trial) {
  const bool refused = !launch(trial.entry, trial.operands).empty();
  std::vector<Array> operands = trial.operands;
  operands.resize(6, Array("int8", {}));
  Arguments a(operands);
  for (auto infer :
       {MsOpsUnfoldInferShape, MsOpsUnfoldGradInferShape, MsOpsReluGradV3InferShape,
        MsOpsGroupPointInferShape, MsOpsThreeInterpolateGradInferShape,
        MsOpsFarthestPointSampleInferShape, MsOpsStftInferShape, MsOpsIstftInferShape,
        MsOpsUnfoldAxesInferShape, MsOpsIm2ColInferShape, MsOpsCol2ImInferShape}) {
    try {
      expect(infer(a.ranks.data(), a.shapes.data(), nullptr).size() <= 8,
             "an inferred rank is over the limit");
    } catch (const std::invalid_argument&) {
    }
  }
  return refused;
}

constexpr const char* kInstructionSets[] = {"baseline", "avx2", "avx512"};
