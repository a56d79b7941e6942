// What every C++ test shares: checks, and buffers that fault on any access past their end.
#pragma once

#ifdef _WIN32
#include <windows.h>
#else
#include <sys/mman.h>
#include <unistd.h>
#endif

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "runtime/isa.h"
#include "runtime/parallel.h"
#include "runtime/tensor.h"

namespace ow::test {

inline long checks = 0;
inline long failures = 0;

// The arguments after the condition are printf's, and say which case failed.
#define OW_CHECK(condition, ...)                                  \
  do {                                                            \
    ++ow::test::checks;                                           \
    if (!(condition) && ++ow::test::failures <= 20) {             \
      std::printf("%s:%d: %s: ", __FILE__, __LINE__, #condition); \
      std::printf(__VA_ARGS__);                                   \
      std::printf("\n");                                          \
    }                                                             \
  } while (false)

// main's return value. A run that checked nothing fails.
inline int finish() {
  std::printf("%ld checks, %ld wrong\n", checks, failures);
  return checks > 0 && failures == 0 ? 0 : 1;
}

// The first is scalar. An emulator is slow, and need not run that code again for each CPU.
template <class T>
std::vector<T> unless_skipped(std::vector<T> all) {
  if (std::getenv("SKIP_SCALAR")) all.erase(all.begin());
  return all;
}
inline std::vector<Isa> tested_isas() { return unless_skipped(usable_isas()); }

// Each usable target, and one with AMX also without it.
inline std::vector<Target> tested_targets() {
  std::vector<Target> targets = unless_skipped(usable_targets());
  if (targets.back().features.contains({Feature::amx}))
    targets.push_back(resolve_target("", "amx"));
  return targets;
}
// The `without` attribute that selects it.
inline const char* left_out_of(Target target) {
  return target.features.contains({Feature::amx}) ? "" : "amx";
}

// A zeroed tensor whose last byte touches an inaccessible page.
class GuardedTensor : public Tensor {
 public:
  GuardedTensor(DType type, const Shape& dims) : Tensor{type, dims, nullptr} {
#ifdef _WIN32
    const size_t page = 4096;
#else
    const size_t page = sysconf(_SC_PAGESIZE);
#endif
    const size_t usable = (bytes() + page - 1) / page * page;
    length_ = usable + 2 * page;
#ifdef _WIN32
    mapping_ = VirtualAlloc(nullptr, length_, MEM_RESERVE, PAGE_NOACCESS);
    char* first = static_cast<char*>(mapping_) + page;
    if (usable > 0 && !VirtualAlloc(first, usable, MEM_COMMIT, PAGE_READWRITE)) std::abort();
#else
    mapping_ = mmap(nullptr, length_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping_ == MAP_FAILED) std::abort();
    char* first = static_cast<char*>(mapping_) + page;
    if (usable > 0 && mprotect(first, usable, PROT_READ | PROT_WRITE) != 0) std::abort();
#endif
    data = first + usable - bytes();
  }
  GuardedTensor(const GuardedTensor&) = delete;
  GuardedTensor& operator=(const GuardedTensor&) = delete;
#ifdef _WIN32
  ~GuardedTensor() { VirtualFree(mapping_, 0, MEM_RELEASE); }
#else
  ~GuardedTensor() { munmap(mapping_, length_); }
#endif

 private:
  void* mapping_;
  size_t length_;
};

// Claims any number of workers, and runs the tasks backwards: no result may depend on either.
class Backwards final : public Parallel {
 public:
  explicit Backwards(int workers) : workers_(workers) {}
  int workers() const override { return workers_; }

  mutable int most_workers_asked = 1;
  mutable int64_t tasks = 0;

 private:
  void run(int64_t count, int max_workers, Task task, const void* context) const override {
    most_workers_asked = std::max(most_workers_asked, max_workers);
    tasks += count;
    while (count-- > 0) task(context, count);
  }
  int workers_;
};

}  // namespace ow::test
