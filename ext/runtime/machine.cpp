#include "runtime/machine.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <thread>

namespace ow {
namespace {

constexpr double kUnlimited = std::numeric_limits<double>::infinity();

// A missing file, "max" and -1 all mean that there is no limit.
double read_limit(const std::string& file, int position = 0) {
  std::ifstream stream(file);
  double value = 0;
  for (int i = 0; i <= position; ++i) stream >> value;
  return stream && value > 0 ? value : kUnlimited;
}

double cpus_of(double quota, double period) {
  return std::isfinite(period) ? quota / period : kUnlimited;
}

void tighten(CgroupLimits& limits, const std::string& folder) {
  limits.cpus = std::min(
      {limits.cpus, cpus_of(read_limit(folder + "/cpu.max"), read_limit(folder + "/cpu.max", 1)),
       cpus_of(read_limit(folder + "/cpu.cfs_quota_us"),
               read_limit(folder + "/cpu.cfs_period_us"))});
  limits.memory = std::min({limits.memory, read_limit(folder + "/memory.max"),
                            read_limit(folder + "/memory.limit_in_bytes")});
}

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

CgroupLimits read_cgroup_limits(const std::string& membership_file, const std::string& mount) {
  CgroupLimits limits{kUnlimited, kUnlimited};
  std::ifstream membership(membership_file);
  // Each line reads id:controllers:path, and version 2 leaves the controllers empty.
  for (std::string line; std::getline(membership, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string root = mount + "/" + line.substr(first + 1, second - first - 1);
    for (std::string path = line.substr(second + 1);; path.erase(path.rfind('/'))) {
      tighten(limits, root + path);
      if (path.find('/') == std::string::npos) break;
    }
  }
  return limits;
}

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
