#include "runtime/x87.h"

#include <cstdint>

#include "runtime/cpu.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace ow {

#if defined(__x86_64__)
bool holds_x87_registers() {
  if (!this_cpu().renames_x87_with_vectors) return false;
  unsigned in_use = 0, high = 0;
  __asm__ volatile("xgetbv" : "=a"(in_use), "=d"(high) : "c"(1));
  return in_use & 1;
}

// The calling convention leaves the x87 stack empty here, so only its two words have a meaning.
void release_x87_registers() {
  if (!holds_x87_registers()) return;
  constexpr uint16_t kInitialControl = 0x37f, kExceptionFlags = 0x3f;
  uint16_t control = 0, status = 0;
  __asm__ volatile("fnstcw %0; fnstsw %1" : "=m"(control), "=m"(status));
  if (control != kInitialControl) return;
  // fetestexcept() reads both sets of flags, and the bits are the same.
  _mm_setcsr(_mm_getcsr() | (status & kExceptionFlags));
  // Neither fninit nor loading zeros frees the entries, but restoring an area with no state does.
  alignas(64) static const char no_state[576] = {};
  __asm__ volatile("xrstor %0" : : "m"(no_state), "a"(1), "d"(0));
}
#else
bool holds_x87_registers() { return false; }
void release_x87_registers() {}
#endif

}  // namespace ow
