#include "machine.h"

#include <atomic>
#include <cstring>

#include "abi.h"
#include "cpu_quota.h"
#include "threads.h"

namespace ms_ops {

namespace baseline {
extern const Loops kLoops;
}
namespace avx2 {
extern const Loops kLoops;
}
namespace avx512 {
extern const Loops kLoops;
}

namespace {

// Narrowest first.
std::vector<const Loops*> runnable() {
  std::vector<const Loops*> found{&baseline::kLoops};
#if defined(__x86_64__)
  __builtin_cpu_init();
  // Every CPU with AVX2 has F16C, which older compilers cannot ask about.
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
    found.push_back(&avx2::kLoops);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    found.push_back(&avx512::kLoops);
  }
#endif
  return found;
}

// Equals ABI_VERSION in backends/library.py.
constexpr int kAbiVersion = 3;

std::atomic<const Loops*> chosen{runnable().back()};

}  // namespace

const Loops& loops() { return *chosen.load(); }

const Loops& low_latency_loops() {
#if defined(__x86_64__)
  if (&loops() == &avx512::kLoops) return avx2::kLoops;
#endif
  return loops();
}

bool should_stream(int64_t read_bytes, int64_t written_bytes) {
  constexpr int64_t kSharedCache = 20 << 20, kPrivateCaches = 2 << 20;
  return written_bytes > kPrivateCaches && read_bytes + written_bytes > kSharedCache;
}

}  // namespace ms_ops

// Controls for the Python package and the tests.

MS_OPS_EXPORT int MsOpsAbiVersion() { return ms_ops::kAbiVersion; }

MS_OPS_EXPORT const char* MsOpsInstructionSet() { return ms_ops::loops().name; }

// Returns 0 if this CPU cannot run the named set.
MS_OPS_EXPORT int MsOpsUseInstructionSet(const char* name) {
  for (const ms_ops::Loops* candidate : ms_ops::runnable()) {
    if (std::strcmp(candidate->name, name) != 0) continue;
    ms_ops::chosen = candidate;
    return 1;
  }
  return 0;
}

MS_OPS_EXPORT int MsOpsThreads() { return ms_ops::thread_count(); }
MS_OPS_EXPORT void MsOpsUseThreads(int count) { ms_ops::set_thread_count(count); }

// Lends the thread pool to a user's kernel: see include/ms_ops/kernel.h.
MS_OPS_EXPORT void MsOpsParallelFor(std::int64_t count, std::int64_t grain,
                                    void (*body)(void*, std::int64_t, std::int64_t),
                                    void* context) {
  ms_ops::parallel_for(count, grain, [&](auto begin, auto end) { body(context, begin, end); });
}

// The quota of a process whose /proc/self/cgroup and /sys/fs/cgroup are at these paths.
MS_OPS_EXPORT int MsOpsCpuQuota(const char* membership, const char* mount) {
  return ms_ops::cpu_quota(membership, mount);
}
