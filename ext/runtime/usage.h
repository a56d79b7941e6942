// Counts kernel calls where they happen, whichever front made them.
#pragma once

#include <atomic>
#include <iterator>
#include <map>
#include <string>

#include "runtime/dtype.h"
#include "runtime/isa.h"

namespace ow {

// One kernel of a family: the type that it computes in, and what it needs of the CPU.
struct KernelId {
  DType dtype;
  Target target;
};

// "cdist.f32.avx2"
std::string usage_name(const std::string& family, KernelId kernel);

class UsageCounter {
 public:
  // Makes it on first use.
  static UsageCounter& of(const std::string& family);

  void add(KernelId kernel) {
    calls_[static_cast<int>(kernel.dtype)][name_index(kernel.target)].fetch_add(
        1, std::memory_order_relaxed);
  }

  // Every usage name that has been called in this process.
  static std::map<std::string, int64_t> snapshot();

 private:
  std::atomic<int64_t> calls_[kDTypeNumbers][std::size(kNamedTargets)]{};
};

}  // namespace ow
