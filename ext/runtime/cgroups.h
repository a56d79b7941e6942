// The limits that Linux's control groups set on this process.
#pragma once

#include <string>

namespace ow {

struct CgroupLimits {
  double cpus;    // infinite where there is no limit
  double memory;  // bytes
};

// The tightest limits on the process's cgroup and its visible ancestors, version 1 or 2.
CgroupLimits read_cgroup_limits(const std::string& membership_file = "/proc/self/cgroup",
                                const std::string& mounts_file = "/proc/self/mountinfo");

}  // namespace ow
