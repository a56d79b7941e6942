// Vec<float> and Vec<double> for the ISA that this translation unit is compiled for.
//
// Every ISA offers the same operations:
//   Vec<T>::lanes, zero(), broadcast(x), load(p), load_partial(p, n)   (other lanes are zero)
//   v.store(p), v.store_partial(p, n)                                  (0 <= n <= lanes)
//   + - * /, mul_add(a, b, c) = a * b + c, sqrt, abs, sum_lanes
//   lesser(a, b) = a < b ? a : b, max_or_nan(a, b)                     (the latter for a, b >= +0)
//   below_or_nan(a, b)                                                 (bit i is !(a[i] >= b[i]))
//   transpose(rows), fold_each(rows, combine)                          (of `lanes` vectors)
// Partial loads and stores touch no memory beyond their n elements.
// mul_add rounds once, except on scalar, which must run without FMA hardware.
#pragma once

#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)
#include "simd/avx512.h"
#elif defined(OW_TARGET_AVX2)
#include "simd/avx2.h"
#elif defined(OW_TARGET_NEON)
#include "simd/neon.h"
#else
#include "simd/scalar.h"
#endif

namespace ow::OW_ISA {

// Stops the compiler from moving the computation of x. With AVX2, a loop that fills all four vector
// pipes loses a tenth of its speed to the order that GCC picks; with NEON, that order spills.
template <class T>
OW_INLINE Vec<T> in_order(Vec<T> x) {
#ifdef OW_TARGET_AVX2
  asm volatile("" : : "x"(x.raw));
#elif defined(OW_TARGET_NEON)
  asm volatile("" : : "w"(x.raw));
#endif
  return x;
}

// *p in every lane. On Zen 4, vbroadcastss from memory takes a turn in a vector pipe, and its twin
// for integers does not. That is a fifth of the time of a loop that fills those pipes.
template <class T>
OW_INLINE Vec<T> load_splat(const T* p) {
#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)
  if constexpr (sizeof(T) == 4) {
    return {_mm512_castsi512_ps(_mm512_set1_epi32(__builtin_bit_cast(int32_t, *p)))};
  } else {
    return {_mm512_castsi512_pd(_mm512_set1_epi64(__builtin_bit_cast(int64_t, *p)))};
  }
#else
  return Vec<T>::broadcast(*p);
#endif
}

// Both build on unzip<Step>(a, b), which leaves the pair's even parts in a and its odd parts in b.
// The parts are elements within each 128 bits until Step elements fill those, and then the 128
// bits.
template <int Step = 1, class T>
OW_INLINE void transpose(Vec<T>* rows) {
  if constexpr (Step < Vec<T>::lanes) {
    OW_UNROLLED
    for (int i = 0; i < Vec<T>::lanes; ++i) {
      if (!(i & Step)) unzip<Step>(rows[i], rows[i | Step]);
    }
    transpose<2 * Step>(rows);
  }
}

// Lane i of the result combines the lanes of rows[i], in the same order for every i. Spoils rows.
template <int Step = 1, class T, class Combine>
OW_INLINE Vec<T> fold_each(Vec<T>* rows, const Combine& combine) {
  if constexpr (Step < Vec<T>::lanes) {
    OW_UNROLLED
    for (int i = 0; i < Vec<T>::lanes; i += 2 * Step) {
      unzip<Step>(rows[i], rows[i + Step]);
      rows[i] = combine(rows[i], rows[i + Step]);
    }
    return fold_each<2 * Step>(rows, combine);
  }
  return rows[0];
}

}  // namespace ow::OW_ISA
