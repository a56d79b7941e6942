// All that the library asks of the operating system. Linux's control groups are in cgroups.h.
#pragma once

#include <cstddef>
#include <functional>

namespace ow::system {

inline constexpr size_t kAlignment = 64;
inline constexpr size_t kLargeBytes = size_t{2} << 20;

// Aligned, or null. From kLargeBytes on it is mapped, so that releasing really returns the memory.
// Smaller blocks that are `lasting` lie side by side, so that they can share huge pages.
void* allocate(size_t bytes, bool lasting);
void release(void* data, size_t bytes, bool lasting);

double physical_memory();
int allowed_cpus();

// Detached, and deaf to signals, so that those reach the application's own threads.
void start_thread(std::function<void()> body);

// Any may be null. It does nothing where there is no fork.
void around_fork(void (*before)(), void (*in_parent)(), void (*in_child)());

// For what the CPU itself does not show.
bool saves_avx512_on_first_use();
bool has_neon_dot();

// Linux wants to be asked first. It refuses if a signal stack is too small for the registers.
bool permits_amx();

}  // namespace ow::system
