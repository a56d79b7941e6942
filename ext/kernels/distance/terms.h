// The arithmetic of each metric, shared by the packed and the direct kernels.
#pragma once

#include "kernels/distance/distance.h"
#include "simd/simd.h"

#define OW_UNROLL _Pragma("GCC unroll 16")

namespace ow::OW_ISA::distance {

OW_INLINE int64_t at_most(int64_t value, int64_t limit) { return value < limit ? value : limit; }

// add(sum, d) takes in one more difference, and merge(x, y) joins two partial results.
template <Term kTerm, class T>
struct Terms {
  using V = Vec<T>;
  int twice_p;

  OW_INLINE V add(V sum, V difference) const {
    if constexpr (kTerm == Term::square) return mul_add(difference, difference, sum);
    if constexpr (kTerm == Term::power) return sum + power(abs(difference));
    return merge(sum, abs(difference));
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
  return finish == Finish::half ? sum * Vec<T>::broadcast(0.5) : sum;
}

}  // namespace ow::OW_ISA::distance
