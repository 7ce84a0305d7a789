#include <ms_ops/kernel.h>

MS_OPS_DEFINE_KERNEL(SoftShrink, call) {
  const auto x = call.input<float>(0);
  const auto out = call.output<float>(0);
  const float threshold = call.number<float>(0);
  ms_ops::user::require(threshold >= 0, "the 'threshold' must be at least 0, but got ", threshold);

  // Fewer elements than this are not worth waking a thread for.
  constexpr std::int64_t kGrain = 1 << 15;
  ms_ops::user::parallel_for(x.size, kGrain, [&](std::int64_t begin, std::int64_t end) {
    for (std::int64_t i = begin; i < end; ++i) {
      const float above = x[i] - threshold, below = x[i] + threshold;
      out[i] = (above > 0 ? above : 0) + (below < 0 ? below : 0);
    }
  });
}

MS_OPS_DEFINE_KERNEL(SoftShrinkGrad, call) {
  const auto x = call.input<float>(0), dout = call.input<float>(1);
  const auto out = call.output<float>(0);
  const float threshold = call.number<float>(0);
  for (std::int64_t i = 0; i < x.size; ++i) {
    out[i] = x[i] > threshold || x[i] < -threshold ? dout[i] : 0;
  }
}
