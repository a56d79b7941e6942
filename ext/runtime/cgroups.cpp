#include "runtime/cgroups.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <sstream>
#include <vector>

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

// mountinfo spells a space, and a few other characters, as \040.
std::string unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos; ++at) {
    path.replace(at, 4, 1, static_cast<char>(std::strtol(path.substr(at + 1, 3).c_str(), 0, 8)));
  }
  return path;
}

struct Mount {
  std::string root;  // the cgroup that it shows, without a closing slash
  std::string folder;
  bool unified;
  std::string options;  // version 1 lists its controllers here

  bool serves(const std::string& controllers) const {
    if (controllers.empty()) return unified;
    const std::string first = controllers.substr(0, controllers.find(','));
    return !unified && ("," + options + ",").find("," + first + ",") != std::string::npos;
  }

  // Where a cgroup lies below the folder. For one that is out of sight, the folder stands in.
  std::string below(const std::string& path) const {
    const bool visible = (path + "/").starts_with(root + "/") && !path.starts_with("/..");
    return visible ? path.substr(root.size()) : "";
  }
};

// Each line reads: id parent device root folder flags [tags] - type source options
std::vector<Mount> cgroup_mounts(const std::string& mounts_file) {
  std::vector<Mount> mounts;
  std::ifstream stream(mounts_file);
  for (std::string line; std::getline(stream, line);) {
    std::istringstream fields(line);
    std::string word, root, folder, type, options;
    fields >> word >> word >> word >> root >> folder;
    while (fields >> word && word != "-") continue;
    fields >> type >> word >> options;
    if (type != "cgroup" && type != "cgroup2") continue;
    mounts.push_back(
        {root == "/" ? "" : unescaped(root), unescaped(folder), type == "cgroup2", options});
  }
  return mounts;
}

}  // namespace

CgroupLimits read_cgroup_limits(const std::string& membership_file,
                                const std::string& mounts_file) {
  CgroupLimits limits{kUnlimited, kUnlimited};
  const std::vector<Mount> mounts = cgroup_mounts(mounts_file);
  std::ifstream membership(membership_file);
  // Each line reads id:controllers:path, and version 2 leaves the controllers empty.
  for (std::string line; std::getline(membership, line);) {
    const size_t first = line.find(':');
    const size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    for (const Mount& mount : mounts) {
      if (!mount.serves(line.substr(first + 1, second - first - 1))) continue;
      for (std::string path = mount.below(line.substr(second + 1));; path.erase(path.rfind('/'))) {
        tighten(limits, mount.folder + path);
        if (path.find('/') == std::string::npos) break;
      }
    }
  }
  return limits;
}

}  // namespace ow
