#pragma once

#include <cstdint>

#include "simd/inline.h"

namespace ow::OW_ISA {

inline constexpr int64_t kReadAhead = 8 << 10;

// For a walk through memory that takes that many bytes at `place` now. The hardware foresees it
// too, but starts anew on each page, and so waits for most of a short walk.
template <int kBytes = 64>
OW_INLINE void read_ahead(const void* place, int64_t distance = kReadAhead) {
  for (int line = 0; line < kBytes; line += 64) {
    __builtin_prefetch(
        reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + distance + line));
  }
}

// For one line that is so far ahead that the first-level cache would lose it again.
OW_INLINE void read_far_ahead(const void* place, int64_t distance) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(place) + distance),
                     0, 2);
}

// The distance for a walk that takes only some bytes of each row.
OW_INLINE int64_t rows_ahead(int64_t taken, int64_t stride) {
  return (kReadAhead / (taken + 64) + 1) * stride;
}

}  // namespace ow::OW_ISA
