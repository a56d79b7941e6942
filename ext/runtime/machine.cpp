#include "runtime/machine.h"

#include <algorithm>
#include <cmath>

#include "runtime/cgroups.h"
#include "runtime/system.h"

namespace ow {
namespace {

const CgroupLimits& cgroup_limits() {
  static const CgroupLimits limits = read_cgroup_limits();
  return limits;
}

}  // namespace

int default_threads() {
  return std::max(1, static_cast<int>(std::min<double>(system::allowed_cpus(),
                                                       std::ceil(cgroup_limits().cpus))));
}

size_t memory_limit() {
  static const size_t bytes =
      static_cast<size_t>(std::min(system::physical_memory(), cgroup_limits().memory));
  return bytes;
}

}  // namespace ow
