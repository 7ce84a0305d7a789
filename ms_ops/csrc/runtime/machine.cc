#include "runtime/machine.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <fstream>

#include "runtime/abi.h"
#include "runtime/cpu_quota.h"
#include "runtime/threads.h"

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
  if (__builtin_cpu_supports("avx2")) found.push_back(&avx2::kLoops);
  if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
      __builtin_cpu_supports("avx512dq")) {
    found.push_back(&avx512::kLoops);
  }
#endif
  return found;
}

// Equals ABI_VERSION in backends/library.py.
constexpr int kAbiVersion = 5;

// By level. Where Linux does not say, they are those of a small core.
std::array<int64_t, 4> read_caches() {
  std::array<int64_t, 4> bytes{0, 32 << 10, 512 << 10, 16 << 20};
  for (int index = 0;; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    std::string type;
    int64_t level = 0, kibibytes = 0;
    if (!(std::ifstream(folder + "/type") >> type)) return bytes;
    std::ifstream(folder + "/level") >> level;
    std::ifstream(folder + "/size") >> kibibytes;
    if (type != "Instruction" && level >= 1 && level <= 3 && kibibytes > 0)
      bytes[level] = kibibytes << 10;
  }
}

const std::array<int64_t, 4> caches = read_caches();

std::atomic<const Loops*> chosen{runnable().back()};

}  // namespace

const Loops& loops() { return *chosen.load(); }

const Loops& loops_up_to_avx2() {
#if defined(__x86_64__)
  if (&loops() == &avx512::kLoops) return avx2::kLoops;
#endif
  return loops();
}

int64_t cache_bytes(int level) { return caches[level]; }

bool should_stream(int64_t read_bytes, int64_t written_bytes) {
  // A larger shared cache serves many other cores too, and other data keeps a part of any.
  constexpr int64_t kMostOwnShare = 32 << 20;
  const int64_t usable = std::min(cache_bytes(3), kMostOwnShare) / 8 * 5;
  return written_bytes > 2 * cache_bytes(2) && read_bytes + written_bytes > usable;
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
