#include "runtime/threads.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <cstdlib>
#include <mutex>
#include <system_error>
#include <thread>

#include "runtime/cpu_quota.h"

namespace ms_ops {
namespace {

using std::int64_t;
using Body = std::function<void(int64_t, int64_t)>;

constexpr int kMaxThreads = 256;

// MindSpore's graph threads flush subnormals to zero; results must not depend on who runs a range.
class IeeeArithmetic {
 public:
  IeeeArithmetic() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeArithmetic() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
};

struct Batch {
  const Body& body;
  int64_t count, grain;
  int threads;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  // Ranges shrink towards the end, so that a thread that starts late delays nobody.
  void drain() {
    const IeeeArithmetic arithmetic;
    for (int64_t begin = next.load(); begin < count;) {
      const int64_t end = std::min(count, begin + std::max(grain, (count - begin) / (4 * threads)));
      if (!next.compare_exchange_weak(begin, end)) continue;
      try {
        body(begin, end);
      } catch (...) {
        if (!failed.exchange(true)) error = std::current_exception();
      }
      begin = next.load();
    }
  }
};

class Pool {
 public:
  bool try_run(Batch& batch) {
    if (in_use_.exchange(true)) return false;
    grow(batch.threads - 1);
    steer_workers();
    {
      const std::lock_guard<std::mutex> lock(mutex_);
      batch_ = &batch;
      seats_ = batch.threads - 1;
    }
    wake_.notify_all();
    batch.drain();
    std::unique_lock<std::mutex> lock(mutex_);
    seats_ = 0;
    lock.unlock();
    // The last ranges are short: a brief spin is cheaper than going to sleep.
    for (int spin = 0; spin < 100000 && working_.load() != 0; ++spin) {
    }
    lock.lock();
    done_.wait(lock, [&] { return working_ == 0; });
    lock.unlock();
    in_use_ = false;
    return true;
  }

 private:
  void grow(int wanted) {
    try {
      for (; size_ < wanted; ++size_) {
        std::thread worker([this] { work(); });
        workers_[size_] = worker.native_handle();
        worker.detach();
        avoided_cpu_ = -1;
      }
    } catch (const std::system_error&) {
      // At the process's limit on threads, those that exist do the work.
    }
  }

  // While MindSpore's idle threads spin on the other CPUs, Linux would queue a woken worker
  // behind its busy waker. So workers may run on any CPU of the process but the caller's.
  void steer_workers() {
    const int cpu = sched_getcpu();
    cpu_set_t allowed;
    if (cpu < 0 || sched_getaffinity(getpid(), sizeof allowed, &allowed) != 0) return;
    if (cpu == avoided_cpu_ && CPU_EQUAL(&allowed, &allowed_)) return;
    avoided_cpu_ = cpu;
    allowed_ = allowed;
    if (CPU_COUNT(&allowed) > 1) CPU_CLR(cpu, &allowed);
    for (int worker = 0; worker < size_; ++worker) {
      pthread_setaffinity_np(workers_[worker], sizeof allowed, &allowed);
    }
  }

  void work() {
    pthread_setname_np(pthread_self(), "ms_ops");
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      wake_.wait(lock, [&] { return seats_ > 0; });
      --seats_;
      ++working_;
      Batch* batch = batch_;
      lock.unlock();
      batch->drain();
      lock.lock();
      seats_ = 0;
      if (--working_ == 0) done_.notify_one();
    }
  }

  std::atomic<bool> in_use_{false};
  std::mutex mutex_;
  std::condition_variable wake_, done_;
  Batch* batch_ = nullptr;
  int seats_ = 0;
  std::atomic<int> working_{0};
  pthread_t workers_[kMaxThreads] = {};
  int size_ = 0;
  int avoided_cpu_ = -1;
  cpu_set_t allowed_{};
};

// Never destroyed, as its workers outlive main(). A forked child has none of them, and possibly
// a locked mutex, so it gets a new pool.
Pool* pool = [] {
  pthread_atfork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

std::atomic<int> chosen_threads{0};

const int quota = cpu_quota();

int available_cpus() {
  cpu_set_t allowed;
  const bool known = sched_getaffinity(getpid(), sizeof allowed, &allowed) == 0;
  const int cpus = known ? CPU_COUNT(&allowed) : std::thread::hardware_concurrency();
  return std::clamp(cpus, 1, quota);
}

}  // namespace

int thread_count() {
  long count = chosen_threads.load();
  if (count == 0) {
    const char* text = std::getenv("OMP_NUM_THREADS");
    count = text ? std::strtol(text, nullptr, 10) : 0;
  }
  return static_cast<int>(std::min<long>(count > 0 ? count : available_cpus(), kMaxThreads));
}

void set_thread_count(int count) { chosen_threads = count; }

void parallel_for(int64_t count, int64_t grain, const Body& body) {
  if (count <= 0) return;
  const int64_t ranges = count / grain;
  const int threads = ranges > 1 ? static_cast<int>(std::min<int64_t>(thread_count(), ranges)) : 1;
  Batch batch{body, count, grain, threads};
  if (threads > 1 && pool->try_run(batch)) {
    if (batch.error) std::rethrow_exception(batch.error);
    return;
  }
  const IeeeArithmetic arithmetic;
  body(0, count);
}

}  // namespace ms_ops
