// What this process may use of the machine.
#pragma once

#include <cstddef>

namespace ow {

// The CPUs in the affinity mask, capped by the cgroup's CPU quota.
int default_threads();

// Physical memory, capped by the cgroup's limit.
size_t memory_limit();

}  // namespace ow
