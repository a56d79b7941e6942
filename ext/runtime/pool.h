// Our own parallel-for, for callers that bring none: one small fork-safe pool per process.
#pragma once

#include <chrono>
#include <exception>
#include <functional>

#include "runtime/parallel.h"

namespace ow {

inline constexpr int kMostThreads = 1024;

// Thrown on the calling thread, once every worker has left the kernel.
struct Interrupted : std::exception {};

// Make one per call. While another caller has the pool, this one works alone.
class PoolParallel final : public Parallel {
 public:
  // threads = 0 means default_threads(). The calling thread polls `interrupted` between tasks.
  explicit PoolParallel(int threads, std::function<bool()> interrupted = {})
      : threads_(threads), interrupted_(std::move(interrupted)) {}

  int workers() const override;

 private:
  void run(int64_t count, int max_workers, Task task, const void* context) const override;
  void poll() const;

  mutable int threads_;
  std::function<bool()> interrupted_;
  mutable bool started_ = false;
  mutable std::chrono::steady_clock::time_point last_poll_{};
};

}  // namespace ow
