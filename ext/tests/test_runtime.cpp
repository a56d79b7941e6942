// The pool, the buffer cache and the machine's limits.

#ifndef _WIN32
#include <sys/wait.h>
#endif

#include <array>
#include <atomic>
#include <cfenv>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <thread>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/cgroups.h"
#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/pool.h"
#include "runtime/shared_buffer.h"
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

#ifdef __linux__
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
  // A mount is the cgroup that it shows, its folder, its type and its options.
  const auto limits = [&](const char* membership, std::vector<std::array<std::string, 4>> mounts) {
    std::string lines = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    for (const auto& [shown, folder, type, options] : mounts) {
      lines += "30 20 0:26 " + shown + " " + (root / folder).string() + " rw shared:9 - " + type +
               " cgroup " + options + "\n";
    }
    write("membership", membership);
    write("mounts", lines.c_str());
    return read_cgroup_limits(root / "membership", root / "mounts");
  };
  write("unified/pod/cpu.max", "150000 100000\n");
  write("unified/pod/box/cpu.max", "max 100000\n");
  write("unified/pod/box/memory.max", "4096\n");
  write("cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n");
  write("cpu,cpuacct/job/cpu.cfs_period_us", "100000\n");
  write("my memory/memory.limit_in_bytes", "8192\n");
  write("cpu/cpu.cfs_quota_us", "-1\n");
  write("cpu/cpu.cfs_period_us", "100000\n");
  const std::array<std::string, 4> unified{"/", "unified", "cgroup2", "rw"},
      container{"/docker/1", "cpu,cpuacct", "cgroup", "rw,cpu,cpuacct"},
      memory{"/", "my\\040memory", "cgroup", "rw,memory"}, bare{"/", "cpu", "cgroup", "rw,cpu"};
  OW_CHECK(limits("0::/pod/box\n", {unified}).cpus == 1.5, "an ancestor's quota");
  OW_CHECK(limits("0::/pod/box\n", {unified}).memory == 4096, "memory");
  OW_CHECK(limits("4:cpu,cpuacct:/docker/1\n", {container}).cpus == 3, "mounted at the container");
  OW_CHECK(limits("4:cpu,cpuacct:/docker/1/job\n", {container}).cpus == 2, "a child group in it");
  OW_CHECK(limits("4:cpuacct,cpu:/docker/1\n", {container}).cpus == 3, "another order");
  OW_CHECK(limits("4:cpu,cpuacct:/docker/12/job\n", {container}).cpus == 3, "out of sight");
  OW_CHECK(limits("4:cpu:/\n0::/pod/box\n", {bare, unified}).cpus == 1.5, "both versions");
  OW_CHECK(limits("5:memory:/\n", {container, memory}).memory == 8192, "a space in the folder");
  OW_CHECK(std::isinf(limits("5:memory:/\n", {container, memory}).cpus), "another controller");
  OW_CHECK(std::isinf(limits("4:cpu:/\n0::/\n", {bare, unified}).cpus), "no quota");
  fs::remove_all(root);
}
#endif

void test_equal_buffers_are_shared() {
  const auto filled = [](char last) {
    Buffer buffer(1 << 16);
    std::memset(buffer.data(), 7, buffer.bytes());
    static_cast<char*>(buffer.data())[buffer.bytes() - 1] = last;
    return share_equal(std::move(buffer));
  };
  auto first = filled(1);
  OW_CHECK(filled(1) == first, "equal bytes");
  OW_CHECK(filled(2) != first, "a difference that the fingerprint does not see");
  const std::weak_ptr<const Buffer> watched = first;
  first.reset();
  OW_CHECK(watched.expired(), "the table keeps nothing alive");
}

#ifdef __linux__
void test_following_buffers() {
  const auto weights = [](char value) {
    Buffer buffer(256 << 10, /*lasting=*/true);
    std::memset(buffer.data(), value, buffer.bytes());
    return share_equal(std::move(buffer));
  };
  const auto first = weights(1);
  OW_CHECK(!is_followed(*first), "nothing comes after the last weights");
  auto second = weights(2);
  OW_CHECK(is_followed(*first) && !is_followed(*second),
           "weights lie in the order of their making");
  second.reset();
  OW_CHECK(!is_followed(*first), "released weights leave a gap");
}
#endif

void test_tasks_leave_the_floating_point_environment() {
  volatile long double one = 1, three = 3, zero = 0;
  const auto run_a_task = [] {
    bool held = true;
    PoolParallel(1).for_each(1, 1, [&](int64_t) { held = holds_x87_registers(); });
    return held;
  };
  std::feclearexcept(FE_ALL_EXCEPT);
  [[maybe_unused]] volatile long double infinite = one / zero;
  const int raised = std::fetestexcept(FE_DIVBYZERO);
  [[maybe_unused]] const bool held = run_a_task();
  OW_CHECK(std::fetestexcept(FE_DIVBYZERO) == raised, "a raised flag is lost");
#ifndef _WIN32  // whose threads do not start with the processor's own control word
  OW_CHECK(!held, "the x87 registers still hold entries");
#endif

  for (const int rounding : {FE_UPWARD, FE_DOWNWARD, FE_TONEAREST}) {
    std::fesetround(rounding);
    volatile long double before = one / three;
    run_a_task();
    OW_CHECK(std::fegetround() == rounding && one / three == before, "the rounding has changed");
  }
}

void test_sizes() {
  constexpr int64_t kHuge = int64_t{1} << 40;
  OW_CHECK(throws<ValueError>([] { Shape({kHuge, kHuge}).elements(); }), "overflow");
  OW_CHECK(Shape({kHuge, kHuge, 0}).elements() == 0, "empty");
  OW_CHECK(throws<ValueError>([] { Buffer(memory_limit() + 1); }), "more than the machine has");
}

}  // namespace
}  // namespace ow::test

int main([[maybe_unused]] int argc, [[maybe_unused]] char** argv) {
  using namespace ow::test;
  test_many_callers();
  test_worker_limit();
  test_errors_and_interrupts();
#ifdef __linux__
  test_following_buffers();
  // ThreadSanitizer and qemu cannot start threads in a forked child.
  if (argc < 2 || std::strcmp(argv[1], "--no-fork") != 0) test_fork();
  test_cgroups();
#endif
  test_equal_buffers_are_shared();
  test_tasks_leave_the_floating_point_environment();
  test_sizes();
  return finish();
}
