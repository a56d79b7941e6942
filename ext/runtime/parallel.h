// The parallel-for that a kernel is lent by its caller. Kernels own no threads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/x87.h"

namespace ow {

class Parallel {
 public:
  using Task = void (*)(const void* context, int64_t index);

  // How many threads may share the work: a hint for cutting it, never for choosing arithmetic.
  // It can cost a system call, so ask only once the work is known to be large. It never changes.
  virtual int workers() const = 0;

  // Calls body(i) for every i in [0, count) on at most max_workers threads, and waits.
  // An interrupt is noticed between calls, so keep each to tens of milliseconds, even for one
  // worker.
  template <class Body>
  void for_each(int64_t count, int max_workers, const Body& body) const {
    const Task task = [](const void* context, int64_t index) {
      release_x87_registers();
      (*static_cast<const Body*>(context))(index);
    };
    run(count, max_workers, task, &body);
  }

 protected:
  ~Parallel() = default;
  virtual void run(int64_t count, int max_workers, Task task, const void* context) const = 0;
};

// The calling thread's own scratch, 64-byte aligned. Its size never depends on the inputs, and
// pages that no kernel touches cost nothing. It does not survive a for_each: the caller works too.
inline constexpr size_t kScratchBytes = size_t{1792} << 10;
void* worker_scratch();

}  // namespace ow
