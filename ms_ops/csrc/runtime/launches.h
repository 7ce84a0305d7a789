// Lets Python sleep through a long eager launch. MindSpore would have it wait by spinning,
// which takes half a core from the kernel's threads.
#pragma once

namespace ms_ops {

// Marks a kernel as running for its lifetime.
struct Launch {
  Launch();
  Launch(const Launch&) = delete;
  ~Launch();
};

}  // namespace ms_ops
