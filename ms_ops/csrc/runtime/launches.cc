#include "runtime/launches.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <ctime>

#include "runtime/abi.h"

namespace ms_ops {
namespace {

// A futex, unlike a mutex, cannot be left locked in a forked child.
std::atomic<int> finished{0}, running{0}, sleepers{0};

}  // namespace

Launch::Launch() { ++running; }

Launch::~Launch() {
  ++finished;
  --running;
  if (sleepers) syscall(SYS_futex, &finished, FUTEX_WAKE_PRIVATE, INT_MAX, nullptr, nullptr, 0);
}

}  // namespace ms_ops

MS_OPS_EXPORT int MsOpsFinished() { return ms_ops::finished; }

// Sleeps until a kernel finishes after `ticket` was read from MsOpsFinished. Only a courtesy:
// it soon gives up if none is running, and after a tenth of a second in any case.
MS_OPS_EXPORT void MsOpsSleepThrough(int ticket) {
  using namespace ms_ops;
  const timespec nap{0, 1000000};
  ++sleepers;
  for (int naps = 0; naps < 100 && finished == ticket && (naps == 0 || running); ++naps) {
    syscall(SYS_futex, &finished, FUTEX_WAIT_PRIVATE, ticket, &nap, nullptr, 0);
  }
  --sleepers;
}
