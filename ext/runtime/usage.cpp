#include "runtime/usage.h"

namespace ow {
namespace {

// A list that only grows needs no lock, and so none to hold across a fork.
struct Family {
  std::string name;
  UsageCounter counter;
  Family* next;
};
constinit std::atomic<Family*> newest{nullptr};

}  // namespace

std::string usage_name(const std::string& family, KernelId kernel) {
  return family + "." + short_name(kernel.dtype) + "." + name_of(kernel.target);
}

UsageCounter& UsageCounter::of(const std::string& family) {
  Family* first = newest;
  for (Family* known = first; known; known = known->next) {
    if (known->name == family) return known->counter;
  }
  // Two threads may each add one, and a snapshot sums them.
  Family* const added = new Family{family, {}, first};
  while (!newest.compare_exchange_weak(added->next, added)) {
  }
  return added->counter;
}

std::map<std::string, int64_t> UsageCounter::snapshot() {
  std::map<std::string, int64_t> counts;
  for (const Family* family = newest; family; family = family->next) {
    for (DType dtype : kDTypes) {
      for (const auto& [name, target] : kNamedTargets) {
        const int64_t calls = family->counter.calls_[static_cast<int>(dtype)][name_index(target)];
        if (calls > 0) counts[usage_name(family->name, {dtype, target})] += calls;
      }
    }
  }
  return counts;
}

}  // namespace ow
