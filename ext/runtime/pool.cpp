#include "runtime/pool.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "runtime/machine.h"
#include "runtime/system.h"

namespace ow {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

// Long enough to bridge back-to-back calls, short enough not to rob whatever runs next.
constexpr auto kSpinTime = 100us;
constexpr auto kPollInterval = 50ms;

template <class Condition>
bool spin_until(const Condition& done) {
  const auto deadline = Clock::now() + kSpinTime;
  while (!done()) {
    if (Clock::now() > deadline) return false;
  }
  return true;
}

struct Job {
  Parallel::Task task;
  const void* context;
  int64_t count;
  std::atomic<int64_t> next{0};
  std::atomic<bool> failed{false};
  std::exception_ptr error{};

  template <class Between>
  void work(const Between& between_tasks) noexcept {
    try {
      for (int64_t index; (index = next.fetch_add(1, std::memory_order_relaxed)) < count;) {
        task(context, index);
        between_tasks();
      }
    } catch (...) {
      next.store(count, std::memory_order_relaxed);
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }
};

// A job offers seats. The caller never waits for a worker to wake: when the tasks run out it
// withdraws the free seats, and waits only for the workers that took one.
class Pool {
 public:
  bool try_acquire() { return !busy_.exchange(true, std::memory_order_acquire); }

  void open(Job& job, int helpers) {
    grow(helpers);
    job_ = &job;
    offered_ = std::min(helpers, threads_);
    finished_.store(0);
    seats_.store(offered_);
    if (sleepers_.load() > 0) {
      {
        const std::lock_guard lock(mutex_);
      }
      for (int i = 0; i < offered_; ++i) wake_.notify_one();
    }
  }

  void close_and_release() {
    const int taken = offered_ - seats_.exchange(0);
    const auto done = [&] { return finished_.load() == taken; };
    while (!spin_until(done)) std::this_thread::yield();
    busy_.store(false, std::memory_order_release);
  }

 private:
  void grow(int helpers) {
    try {
      for (; threads_ < helpers; ++threads_) system::start_thread([this] { serve(); });
    } catch (const std::exception&) {
      // Out of threads: those we have do the same work.
    }
  }

  bool take_seat() {
    int free = seats_.load();
    while (free > 0) {
      if (seats_.compare_exchange_weak(free, free - 1)) return true;
    }
    return false;
  }

  [[noreturn]] void serve() {
    for (;;) {
      if (spin_until([this] { return take_seat(); })) {
        job_->work([] {});
        finished_.fetch_add(1);
        continue;
      }
      // Any wake-up leads back to spinning: after a job that was missed, the next is near.
      std::unique_lock lock(mutex_);
      sleepers_.fetch_add(1);
      if (seats_.load() == 0) wake_.wait(lock);
      sleepers_.fetch_sub(1);
    }
  }

  std::atomic<bool> busy_{false};
  Job* job_ = nullptr;
  int threads_ = 0;
  int offered_ = 0;
  alignas(64) std::atomic<int> seats_{0};
  alignas(64) std::atomic<int> finished_{0};
  std::atomic<int> sleepers_{0};
  std::mutex mutex_;
  std::condition_variable wake_;
};

// Never destroyed, since its threads never end. A forked child has none of them, so it starts anew.
Pool* pool = [] {
  system::around_fork(nullptr, nullptr, [] { pool = new Pool; });
  return new Pool;
}();

}  // namespace

int PoolParallel::workers() const {
  if (threads_ <= 0) threads_ = default_threads();
  return std::min(threads_, kMostThreads);
}

void PoolParallel::poll() const {
  if (!interrupted_) return;
  const auto now = Clock::now();
  if (last_poll_ == Clock::time_point{}) last_poll_ = now;
  if (now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  if (interrupted_()) throw Interrupted();
}

void PoolParallel::run(int64_t count, int max_workers, Task task, const void* context) const {
  const int64_t wanted = std::min<int64_t>(count, max_workers);
  const int helpers = wanted > 1 ? static_cast<int>(std::min<int64_t>(wanted, workers())) - 1 : 0;
  Pool& shared = *pool;
  if (helpers == 0 || !shared.try_acquire()) {
    for (int64_t index = 0; index < count; ++index) {
      // A call of one task, the common small case, never reads the clock.
      if (std::exchange(started_, true)) poll();
      task(context, index);
    }
    return;
  }
  Job job{task, context, count};
  shared.open(job, helpers);
  job.work([this] { poll(); });
  shared.close_and_release();
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace ow
