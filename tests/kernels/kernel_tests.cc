// Every kernel equals plain loops, with the same bits on each instruction set and for 1, 2 and 7
// threads, and survives hostile calls. The argument is the number of trials.
#include "trials.h"

namespace {

// Large enough for results to bypass the cache.
void verify_streaming() {
  for (const Shape& signal : {Shape{7, 270001, 1}, Shape{3, 9001, 67}}) {
    const int64_t size = 9, step = 4, windows = (signal[1] - size) / step + 1;
    Array x("float32", signal), frames("float32", {signal[0], windows, signal[2], size});
    std::vector<double> copied, sums(x.size());
    for (int64_t at = 0; at < x.size(); ++at) x.set(at, at % 1021);
    for (int64_t at = 0; at < frames.size(); ++at) {
      const int64_t window = at / size / signal[2],
                    row = window / windows * signal[1] + window % windows * step + at % size;
      const int64_t source = row * signal[2] + at / size % signal[2];
      copied.push_back(source % 1021);
      sums[source] += copied.back();
      frames.set(at, copied.back());
    }
    const Array window = packed({1, size, step}), blank("float32", frames.shape);
    for (const char* set : kInstructionSets) {
      verify({MsOpsUnfold, {x, window, blank}, nullptr}, {copied}, set, 2);
      verify({MsOpsUnfoldGrad, {frames, window, packed({}), x}, nullptr}, {sums}, set, 2);
      verify({MsOpsRelu, {frames, blank}, nullptr}, {copied}, set, 2);
    }
  }
}

// The window loops differ by size and step, and use their widest forms only on long rows.
void verify_window_geometries() {
  std::mt19937_64 generator(0);
  const auto choose = [&](int64_t bound) { return int64_t(generator() % bound); };
  Draw draw(choose, 1);
  for (const int64_t size : {1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 25, 33, 50, 128, 129}) {
    for (const int64_t step : {1, 2, 3, 4, 6, 8, 11, 16, 20, 37, 64, 127, 128, 129}) {
      for (const int64_t inner : {int64_t{1}, 2 + choose(8)}) {
        const int64_t length = size + (inner == 1 ? 150 : 40) * step + choose(64);
        for (const bool gradient : {false, true}) {
          const Trial trial = window_trial(draw, gradient, {3, length, inner}, size, step);
          const auto answers = trial.answers(trial.operands);
          for (const char* set : kInstructionSets) verify(trial, answers, set, 2);
        }
      }
    }
  }
}

// Overlapping windows with many inner positions are added in strips, with several tiles each way.
void verify_strips() {
  std::mt19937_64 generator(0);
  const auto choose = [&](int64_t bound) { return int64_t(generator() % bound); };
  Draw draw(choose, 1);
  for (const int64_t size : {2, 3, 5, 7, 16, 19, 70}) {
    const Shape signal{2, 135 + choose(9), 513 + choose(200)};
    const Trial trial = window_trial(draw, true, signal, size, size / 2);
    const auto answers = trial.answers(trial.operands);
    for (const char* set : kInstructionSets) verify(trial, answers, set, 2);
  }
}

// The larger ones are cut into tiles along several axes.
void verify_patches(int trials) {
  std::mt19937_64 generator(0);
  for (int round = 0; round < trials; ++round) {
    Draw draw([&](int64_t bound) { return int64_t(generator() % bound); }, 1);
    const Trial trial = patch_trial(draw, round % 10 ? 5000 : 1000000);
    const auto answers = trial.answers(trial.operands);
    for (const char* set : kInstructionSets) verify(trial, answers, set, 2);
  }
}

// Many queries for a few neighbours walk the tree in packets.
void verify_packets() {
  std::mt19937_64 generator(0);
  Draw draw([&](int64_t bound) { return int64_t(generator() % bound); }, 1);
  for (int64_t round = 0; round < 21; ++round) {
    const Trial trial = search_trial(draw, 1, round % 7, 2, round ? 420 + round : 4200,
                                     round ? 301 : 2101, 3, 1 + round % 3);
    const auto answers = trial.answers(trial.operands);
    for (const char* set : kInstructionSets) verify(trial, answers, set, 2);
  }
}

// With many axes, and each point as a query, a distance is computed once for both of its points.
void verify_mutual_searches() {
  std::mt19937_64 generator(0);
  Draw draw([&](int64_t bound) { return int64_t(generator() % bound); }, 1);
  for (int64_t style = 0; style < 7; ++style) {
    Trial trial = search_trial(draw, 1, style, 2, 60 + 23 * style, 60 + 23 * style, 25);
    trial.operands[1] = Array("int8", {0, 0});
    trial.operands[3] = trial.operands[0];
    const auto answers = trial.answers(trial.operands);
    for (const char* set : kInstructionSets) verify(trial, answers, set, 2);
  }
}

// Large enough for a tree of four levels, and for queries to be taken in spatial order.
void verify_large_clouds() {
  std::mt19937_64 generator(0);
  Draw draw([&](int64_t bound) { return int64_t(generator() % bound); }, 1);
  for (const auto& [kind, style] : {std::pair{0, 0}, {1, 5}, {2, 3}}) {
    const Trial trial = search_trial(draw, kind, style, 1, 100000, 192);
    const auto answers = trial.answers(trial.operands);
    for (const char* set : kInstructionSets) verify(trial, answers, set, 2);
  }
}

}  // namespace

int main(int count, char** arguments) {
  const int trials = count > 1 ? std::atoi(arguments[1]) : 500;
  int refused = 0;
  for (int seed = 0; seed < trials; ++seed) {
    std::mt19937_64 generator(seed);
    Draw draw([&](int64_t bound) { return int64_t(generator() % bound); }, seed % 10 ? 1 : 20);
    const Trial trial = any_trial(draw);
    const auto answers = trial.answers(trial.operands);
    const auto first = verify(trial, answers, "baseline", 1);
    for (const char* set : kInstructionSets) {
      for (int threads : {1, 2, 7}) {
        const auto bytes = verify(trial, answers, set, threads);
        expect(!trial.tolerance || bytes.empty() || bytes == first, "two runs differ in some bit");
      }
    }
    for (int attempt = 0; attempt < 10 && seed % 10; ++attempt) {
      Trial hostile = trial;
      spoil(draw, hostile);
      refused += survive(hostile);
    }
  }
  expect(refused > trials, "hostile calls were not refused");
  verify_window_geometries();
  verify_strips();
  verify_patches(trials);
  verify_packets();
  verify_mutual_searches();
  verify_large_clouds();
  verify_streaming();
  std::printf("kernels: %d passed, 0 failed\n", trials);
}
