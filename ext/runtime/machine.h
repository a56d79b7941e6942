// What this process may use of the machine.
#pragma once

#include <cstddef>
#include <string>

namespace ow {

// The CPUs in the affinity mask, capped by the cgroup's CPU quota.
int default_threads();

// Physical memory, capped by the cgroup's limit.
size_t memory_limit();

struct CgroupLimits {
  double cpus;    // infinite where there is no limit
  double memory;  // bytes
};

// The tightest limits on the process's cgroup and its ancestors, version 1 or 2.
CgroupLimits read_cgroup_limits(const std::string& membership_file = "/proc/self/cgroup",
                                const std::string& mount = "/sys/fs/cgroup");

}  // namespace ow
