#ifdef _WIN32

#include <malloc.h>
#include <windows.h>

#include <bit>
#include <thread>

#include "runtime/system.h"

namespace ow::system {
namespace {

// Pool threads and thread-local scratch outlive a host's FreeLibrary.
[[maybe_unused]] const bool pinned = [] {
  HMODULE module;
  return GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_PIN | GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
                            reinterpret_cast<LPCWSTR>(&allocate), &module) != 0;
}();

}  // namespace

void* allocate(size_t bytes, bool) {
  if (bytes < kLargeBytes) return _aligned_malloc(bytes + 1, kAlignment);
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void release(void* data, size_t bytes, bool) {
  if (bytes < kLargeBytes) return _aligned_free(data);
  VirtualFree(data, 0, MEM_RELEASE);
}

double physical_memory() {
  MEMORYSTATUSEX status{};
  status.dwLength = sizeof status;
  GlobalMemoryStatusEx(&status);
  return static_cast<double>(status.ullTotalPhys);
}

int allowed_cpus() {
  DWORD_PTR own = 0, all = 0;
  // A mask covers one group of 64 CPUs, so it counts only where it leaves some out.
  if (GetProcessAffinityMask(GetCurrentProcess(), &own, &all) && own != all)
    return std::popcount(own);
  return static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

void start_thread(std::function<void()> body) { std::thread(std::move(body)).detach(); }

void around_fork(void (*)(), void (*)(), void (*)()) {}

bool saves_avx512_on_first_use() { return false; }

bool has_neon_dot() { return false; }

bool permits_amx() { return true; }

}  // namespace ow::system

#endif
