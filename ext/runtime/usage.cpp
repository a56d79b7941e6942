#include "runtime/usage.h"

namespace ow {
namespace {
constinit UsageCounter* first_counter = nullptr;
}

std::string usage_name(const char* family, DType dtype, Isa isa) {
  return std::string(family) + "." + short_name(dtype) + "." + name_of(isa);
}

UsageCounter::UsageCounter(const char* family) : family_(family), next_(first_counter) {
  first_counter = this;
}

std::map<std::string, int64_t> UsageCounter::snapshot() {
  std::map<std::string, int64_t> counts;
  for (const UsageCounter* counter = first_counter; counter; counter = counter->next_) {
    for (DType dtype : kDTypes) {
      for (Isa isa : kIsas) {
        const int64_t calls = counter->calls_[static_cast<int>(dtype)][static_cast<int>(isa)];
        if (calls > 0) counts[usage_name(counter->family_, dtype, isa)] += calls;
      }
    }
  }
  return counts;
}

}  // namespace ow
