// Counts kernel calls where they happen, whichever front made them.
#pragma once

#include <atomic>
#include <iterator>
#include <map>
#include <string>

#include "runtime/dtype.h"
#include "runtime/isa.h"

namespace ow {

// "cdist.f32.avx2"
std::string usage_name(const char* family, DType dtype, Isa isa);

// Define one at namespace scope per kernel family.
class UsageCounter {
 public:
  explicit UsageCounter(const char* family);

  void add(DType dtype, Isa isa) {
    calls_[static_cast<int>(dtype)][static_cast<int>(isa)].fetch_add(1, std::memory_order_relaxed);
  }

  // Every usage name that has been called in this process.
  static std::map<std::string, int64_t> snapshot();

 private:
  const char* family_;
  UsageCounter* next_;
  std::atomic<int64_t> calls_[static_cast<int>(DType::bf16) + 1][std::size(kIsas)]{};
};

}  // namespace ow
