// The pool, the buffer cache and the machine's limits.

#include <sys/wait.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/pool.h"
#include "tests/support.h"

namespace ow::test {
namespace {

using namespace std::chrono_literals;

// Plain writes, so that ThreadSanitizer sees any missing ordering.
bool runs_each_task_once(int threads, int64_t count) {
  std::vector<int> visits(count);
  PoolParallel(threads).for_each(count, threads, [&](int64_t index) { ++visits[index]; });
  return std::ranges::count(visits, 1) == count;
}

template <class Error, class Action>
bool throws(const Action& action) {
  try {
    action();
  } catch (const Error&) {
    return true;
  }
  return false;
}

void test_many_callers() {
  std::atomic<int> wrong{0};
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 4; ++caller) {
    callers.emplace_back([&] {
      for (int round = 0; round < 1500; ++round) {
        wrong += !runs_each_task_once(1 + round % 5, round % 70);
        const CachedBuffer buffer((40 + round % 50) << 10);
        std::memset(buffer.data(), round, 40 << 10);
        if (round % 100 == 0) std::this_thread::sleep_for(1ms);  // lets the workers fall asleep
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  OW_CHECK(wrong == 0, "%d rounds", wrong.load());
}

void test_worker_limit() {
  std::atomic<int> inside{0}, most{0};
  PoolParallel(5).for_each(60, 2, [&](int64_t) {
    const int now = ++inside;
    for (int seen = most; seen < now && !most.compare_exchange_weak(seen, now);) {
    }
    std::this_thread::sleep_for(2ms);
    --inside;
  });
  OW_CHECK(most == 2, "%d at once", most.load());
}

void test_errors_and_interrupts() {
  for (int threads : {1, 3}) {
    const auto failing = [](int64_t index) {
      if (index == 17) throw ValueError("task");
    };
    OW_CHECK(throws<ValueError>([&] { PoolParallel(threads).for_each(99, threads, failing); }),
             "%d", threads);
    const PoolParallel interrupted(threads, [] { return true; });
    const auto slow = [](int64_t) { std::this_thread::sleep_for(1ms); };
    OW_CHECK(throws<Interrupted>([&] { interrupted.for_each(20000, threads, slow); }), "%d",
             threads);
    OW_CHECK(runs_each_task_once(threads, 100), "%d threads, afterwards", threads);
  }
}

void test_fork() {
  const pid_t child = fork();
  if (child == 0) _exit(runs_each_task_once(3, 1000) ? 0 : 1);
  int status = -1;
  waitpid(child, &status, 0);
  OW_CHECK(status == 0, "status %d", status);
}

void test_cgroups() {
  namespace fs = std::filesystem;
  const fs::path root = fs::temp_directory_path() / ("opwright-" + std::to_string(getpid()));
  const auto write = [&](const char* name, const char* text) {
    fs::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text;
  };
  const auto limits = [&](const char* membership) {
    write("membership", membership);
    return read_cgroup_limits(root / "membership", root);
  };
  write("pod/cpu.max", "150000 100000\n");
  write("pod/box/cpu.max", "max 100000\n");
  write("pod/box/memory.max", "4096\n");
  write("cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  OW_CHECK(limits("0::/pod/box\n").cpus == 1.5, "an ancestor's quota");
  OW_CHECK(limits("0::/pod/box\n").memory == 4096, "memory");
  OW_CHECK(limits("4:cpu,cpuacct:/docker/1\n").cpus == 3, "version 1, mounted at the container");
  OW_CHECK(std::isinf(limits("4:cpu:/\n0::/\n").cpus), "no quota");
  fs::remove_all(root);
}

void test_sizes() {
  constexpr int64_t kHuge = int64_t{1} << 40;
  OW_CHECK(throws<ValueError>([] { Shape({kHuge, kHuge}).elements(); }), "overflow");
  OW_CHECK(Shape({kHuge, kHuge, 0}).elements() == 0, "empty");
  OW_CHECK(throws<ValueError>([] { Buffer(memory_limit() + 1); }), "more than the machine has");
}

}  // namespace
}  // namespace ow::test

int main(int argc, char** argv) {
  using namespace ow::test;
  test_many_callers();
  test_worker_limit();
  test_errors_and_interrupts();
  // ThreadSanitizer and qemu cannot start threads in a forked child.
  if (argc < 2 || std::strcmp(argv[1], "--no-fork") != 0) test_fork();
  test_cgroups();
  test_sizes();
  return finish();
}
