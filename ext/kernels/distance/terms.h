// The arithmetic of each metric, shared by the packed and the direct kernels.
#pragma once

#include "kernels/distance/distance.h"
#include "simd/half.h"
#include "simd/mask.h"
#include "simd/prefetch.h"

namespace ow::OW_ISA::distance {

OW_INLINE int64_t at_most(int64_t value, int64_t limit) { return value < limit ? value : limit; }

// Hides where a value came from, so that the compiler keeps it in a register as it is.
template <class Value>
OW_INLINE Value opaque(Value value) {
  asm("" : "+r"(value));
  return value;
}

inline constexpr int kCacheLine = 64;

// The hardware does not see that adjacent rows, read side by side, are one stream. This is how many
// bytes ahead to fetch it, for a loop that takes `group` rows at once; 0 where they have gaps.
template <class T>
OW_INLINE int64_t prefetch_distance(Rows<T> rows, int64_t features, int group) {
  return rows.stride == features ? group * features * sizeof(T) + 1024 : 0;
}

// Points at the rows from `first` on. The last row stands in for any beyond it.
template <class T, int kCount>
OW_INLINE void locate_rows(Rows<T> rows, int64_t first, const T* (&pointers)[kCount]) {
  const T* row = rows.data + first * rows.stride;
  // Not OW_UNROLLED, which would write out all 64 rows of a panel.
  if (first + kCount <= rows.count) {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i) pointers[i] = opaque(row + i * rows.stride);
  } else {
#pragma GCC unroll 16
    for (int i = 0; i < kCount; ++i)
      pointers[i] = row + at_most(i, rows.count - first - 1) * rows.stride;
  }
}

// of(d) is one difference's term, add(sum, d) or add(sum, x, y) takes it in, and merge(x, y) joins
// two partial results.
template <Term kTerm, class T>
struct Terms {
  using V = Vec<T>;
  int twice_p;

  OW_INLINE V of(V difference) const {
    if constexpr (kTerm == Term::square) return difference * difference;
    if constexpr (kTerm == Term::present) return greater(difference * difference, V::zero());
    return kTerm == Term::power ? power(abs(difference)) : abs(difference);
  }
  OW_INLINE V add(V sum, V difference) const {
    if constexpr (kTerm == Term::square) return mul_add(difference, difference, sum);
    return merge(sum, of(difference));
  }
  OW_INLINE V add(V sum, V x, V y) const {
    if constexpr (kTerm == Term::product) return mul_add(x, y, sum);
    return add(sum, x - y);
  }
  OW_INLINE static V merge(V x, V y) { return kTerm == Term::largest ? max_or_nan(x, y) : x + y; }

  OW_INLINE V power(V base) const {
    V result = twice_p & 1 ? sqrt(base) : V::broadcast(1);
    for (int whole = twice_p >> 1; whole > 0; whole >>= 1, base = base * base) {
      if (whole & 1) result = result * base;
    }
    return result;
  }
};

template <class T>
OW_INLINE Vec<T> finished(Vec<T> sum, Finish finish) {
  if (finish == Finish::root) return sqrt(sum);
  if (finish == Finish::negate) return Vec<T>::zero() - sum;  // which is never -0
  return finish == Finish::half ? sum * Vec<T>::broadcast(0.5) : sum;
}

}  // namespace ow::OW_ISA::distance
