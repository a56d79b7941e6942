#ifndef _WIN32

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef __APPLE__
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#endif

#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/system.h"

namespace ow::system {
namespace {

constexpr size_t kReserveBytes = size_t{64} << 20, kLeastReserved = size_t{128} << 10;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

// aligned_alloc passes by glibc's per-thread cache, and takes a tenth of a tiny call. The byte
// before the block says how far it lies from what malloc gave.
void* allocate_small(size_t bytes) {
  char* const given = static_cast<char*>(std::malloc(round_up(bytes + 1, kAlignment) + kAlignment));
  if (!given) return nullptr;
  const size_t lead = kAlignment - reinterpret_cast<uintptr_t>(given) % kAlignment;
  given[lead - 1] = static_cast<char>(lead);
  return given + lead;
}

void release_small(void* data) {
  char* const block = static_cast<char*>(data);
  std::free(block - block[-1]);
}

// On the bounds of huge pages.
void* map_large(size_t bytes) {
  const size_t length = round_up(bytes, kLargeBytes);
  void* mapping = mmap(nullptr, length + kLargeBytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const uintptr_t address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = round_up(address, kLargeBytes) - address;
  char* start = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, kLargeBytes - lead);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes / kLargeBytes * kLargeBytes,
          MADV_HUGEPAGE);  // the tail stays on small pages
#endif
  return start;
}

bool macos_says([[maybe_unused]] const char* name) {
#ifdef __APPLE__
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(name, &value, &size, nullptr, 0) == 0 && value != 0;
#else
  return false;
#endif
}

size_t whole_pages(size_t bytes) { return round_up(bytes, sysconf(_SC_PAGESIZE)); }

// The unused end of one mapping. Each block that is cut from it is unmapped on its own.
struct Reserve {
  std::mutex mutex;
  char* start = nullptr;
  size_t bytes = 0;
};

// Never destroyed: nodes may be made while the process exits.
Reserve* const reserve = [] {
  const auto unlock = [] { reserve->mutex.unlock(); };
  around_fork([] { reserve->mutex.lock(); }, unlock, unlock);
  return new Reserve;
}();

bool suits_reserve(size_t bytes) { return bytes >= kLeastReserved && bytes <= kReserveBytes / 4; }

void* cut_from_reserve(size_t bytes) {
  const std::lock_guard lock(reserve->mutex);
  if (reserve->bytes < bytes) {
    void* fresh = map_large(kReserveBytes);
    if (!fresh) return nullptr;
    if (reserve->bytes > 0) munmap(reserve->start, reserve->bytes);
    reserve->start = static_cast<char*>(fresh);
    reserve->bytes = kReserveBytes;
  }
  reserve->bytes -= bytes;
  return std::exchange(reserve->start, reserve->start + bytes);
}

}  // namespace

void* allocate(size_t bytes, bool lasting) {
  if (lasting && suits_reserve(bytes)) return cut_from_reserve(whole_pages(bytes));
  if (bytes >= kLargeBytes) return map_large(bytes);
  return allocate_small(bytes);
}

void release(void* data, size_t bytes, bool lasting) {
  const bool reserved = lasting && suits_reserve(bytes);
  if (!reserved && bytes < kLargeBytes) return release_small(data);
  munmap(data, reserved ? whole_pages(bytes) : round_up(bytes, kLargeBytes));
}

double physical_memory() {
  return static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
}

int allowed_cpus() {
#ifdef __linux__
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

void start_thread(std::function<void()> body) {
  // A thread inherits its maker's mask.
  struct Masked {
    sigset_t previous;
    Masked() {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_SETMASK, &all, &previous);
    }
    ~Masked() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
  } masked;
  std::thread(std::move(body)).detach();
}

void around_fork(void (*before)(), void (*in_parent)(), void (*in_child)()) {
  pthread_atfork(before, in_parent, in_child);
}

bool saves_avx512_on_first_use() { return macos_says("hw.optional.avx512f"); }

bool has_neon_dot() {
#ifdef HWCAP_ASIMDDP
  return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
#else
  return macos_says("hw.optional.arm.FEAT_DotProd");
#endif
}

bool permits_amx() {
#ifdef SYS_arch_prctl
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

}  // namespace ow::system

#endif
