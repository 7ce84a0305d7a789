// A container's CPU limit, which its CPU affinity does not show.
#pragma once

#include <algorithm>
#include <climits>
#include <cmath>
#include <fstream>
#include <string>

namespace ms_ops {

// The tightest quota of the process's cgroup and those above it, in whole CPUs; INT_MAX for none.
inline int cpu_quota(const std::string& membership = "/proc/self/cgroup",
                     const std::string& mount = "/sys/fs/cgroup") {
  double cpus = INT_MAX;
  std::ifstream groups(membership);
  // Each line is "number:controllers:path". Version 2 has no controllers there.
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':') + 1, second = line.find(':', first);
    if (second == std::string::npos) continue;
    const std::string controllers = "," + line.substr(first, second - first) + ",";
    const bool version_2 = controllers == ",,";
    if (!version_2 && controllers.find(",cpu,") == std::string::npos) continue;
    for (std::string path = line.substr(second + 1) + "/"; !path.empty();) {
      const size_t slash = path.rfind('/');
      path.erase(slash == std::string::npos ? 0 : slash);
      // No limit is "max", which reads as 0, or -1.
      double quota = 0, period = 0;
      if (version_2) {
        std::ifstream(mount + path + "/cpu.max") >> quota >> period;
      } else {
        std::ifstream(mount + "/cpu" + path + "/cpu.cfs_quota_us") >> quota;
        std::ifstream(mount + "/cpu" + path + "/cpu.cfs_period_us") >> period;
      }
      if (quota > 0 && period > 0) cpus = std::min(cpus, std::ceil(quota / period));
    }
  }
  return static_cast<int>(cpus);
}

}  // namespace ms_ops
