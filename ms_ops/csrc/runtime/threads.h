// A small thread pool. OpenMP's workers spin against MindSpore's own and hang after a fork;
// these sleep when idle, and a forked child starts its own.
#pragma once

#include <cstdint>
#include <functional>

namespace ms_ops {

// Memory traffic below which waking a second thread costs more than it saves.
constexpr std::int64_t kTaskBytes = 256 << 10;

int thread_count();
// 0 means OMP_NUM_THREADS if it is set; a negative count, the CPUs that the process may run on,
// up to its cgroup's quota.
void set_thread_count(int count);

// Calls body(begin, end) over disjoint ranges that cover [0, count), each of at least `grain`
// items. Runs on the caller alone if the work is small or the pool is in use. An exception in
// any range is thrown on the caller. Subnormals are honoured inside, whatever the caller's mode.
void parallel_for(std::int64_t count, std::int64_t grain,
                  const std::function<void(std::int64_t, std::int64_t)>& body);

// The grain for `count` items that move `bytes` bytes in all.
inline std::int64_t grain_for(std::int64_t count, std::int64_t bytes) {
  return count / (bytes / kTaskBytes + 1) + 1;
}

}  // namespace ms_ops
