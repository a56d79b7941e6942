#include "runtime/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <thread>

#include "runtime/cgroups.h"

namespace ow {
namespace {

const CgroupLimits& cgroup_limits() {
  static const CgroupLimits limits = read_cgroup_limits();
  return limits;
}

int allowed_cpus() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

}  // namespace

int default_threads() {
  return std::max(
      1, static_cast<int>(std::min<double>(allowed_cpus(), std::ceil(cgroup_limits().cpus))));
}

size_t memory_limit() {
  static const size_t bytes = static_cast<size_t>(
      std::min(static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE),
               cgroup_limits().memory));
  return bytes;
}

}  // namespace ow
