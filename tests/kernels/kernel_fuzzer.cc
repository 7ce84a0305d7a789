// libFuzzer's bytes choose a valid call, which must be right, and then ways to spoil it.
#include "trials.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, size_t size) {
  const Choose choose = [&](int64_t bound) {
    int64_t value = 0;
    for (int64_t reach = 1; reach < bound && size; reach *= 256, --size)
      value = value * 256 + *data++;
    return value % bound;
  };
  Draw draw(choose, 1);
  Trial trial = any_trial(draw);
  verify(trial, trial.answers(trial.operands), kInstructionSets[choose(3)], 1 + choose(2));
  for (int64_t rounds = choose(6); rounds > 0; --rounds) {
    spoil(draw, trial);
    survive(trial);
  }
  return 0;
}
