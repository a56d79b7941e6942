#include "runtime/usage.h"

namespace ow {
namespace {

std::map<std::string, UsageCounter>& counters() {
  static auto* const by_family = new std::map<std::string, UsageCounter>;
  return *by_family;
}

}  // namespace

std::string usage_name(const std::string& family, KernelId kernel) {
  return family + "." + short_name(kernel.dtype) + "." + name_of(kernel.target);
}

UsageCounter& UsageCounter::of(const std::string& family) { return counters()[family]; }

std::map<std::string, int64_t> UsageCounter::snapshot() {
  std::map<std::string, int64_t> counts;
  for (const auto& [family, counter] : counters()) {
    for (DType dtype : kDTypes) {
      for (const auto& [name, target] : kNamedTargets) {
        const int64_t calls = counter.calls_[static_cast<int>(dtype)][name_index(target)];
        if (calls > 0) counts[usage_name(family, {dtype, target})] = calls;
      }
    }
  }
  return counts;
}

}  // namespace ow
