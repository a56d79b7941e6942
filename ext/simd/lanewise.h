// Selection, exponent arithmetic and table look-up: what approximations of functions are made of.
// Most of it is written in the compiler's vector extensions, which every ISA's `raw` supports.
#pragma once

#include <cstdint>

#include "simd/simd.h"

namespace ow::OW_ISA {

template <class T>
struct BitsOf;
template <>
struct BitsOf<float> {
  typedef uint32_t type __attribute__((vector_size(sizeof(Vec<float>))));
  static constexpr int mantissa = 23;
};
template <>
struct BitsOf<double> {
  typedef uint64_t type __attribute__((vector_size(sizeof(Vec<double>))));
  static constexpr int mantissa = 52;
};

template <class T>
OW_INLINE typename BitsOf<T>::type bits_of(Vec<T> x) {
  return __builtin_bit_cast(typename BitsOf<T>::type, x.raw);
}
template <class T>
OW_INLINE Vec<T> from_bits(typename BitsOf<T>::type bits) {
  return {__builtin_bit_cast(decltype(Vec<T>::raw), bits)};
}

template <class T>
OW_INLINE Vec<T> negative_abs(Vec<T> x) {
  return from_bits<T>(bits_of(x) | bits_of(Vec<T>::broadcast(T(-0.0))));
}

// x >= limit ? yes : no, so a NaN selects no.
template <class T>
OW_INLINE Vec<T> select_at_least(Vec<T> x, T limit, Vec<T> yes, Vec<T> no) {
  return {x.raw >= Vec<T>::broadcast(limit).raw ? yes.raw : no.raw};
}

// max(x, 0), which keeps a NaN.
template <class T>
OW_INLINE Vec<T> positive_part(Vec<T> x) {
  return {x.raw < Vec<T>::zero().raw ? Vec<T>::zero().raw : x.raw};
}

// Adding this rounds a small number to an integer k, and leaves k in the low bits of the sum.
template <class T>
inline constexpr T kRounder = T(1.5) * (uint64_t{1} << BitsOf<T>::mantissa);

// x * 2^k, given k + kRounder. Unless k is 0, x and the result must be normal.
template <class T>
OW_INLINE Vec<T> times_power_of_two(Vec<T> x, Vec<T> rounded) {
  return from_bits<T>(bits_of(x) + (bits_of(rounded) << BitsOf<T>::mantissa));
}

// -min(|x|, limit). For a NaN it is either NaN or -limit.
OW_INLINE Vec<float> negative_size_up_to(Vec<float> x, float limit) {
#if (defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)) && !defined(OW_EMULATE_AVX512)
  constexpr int kLeastSize = 2, kSetSign = 12;
  return {_mm512_range_ps(x.raw, _mm512_set1_ps(limit), kLeastSize | kSetSign)};
#else
  const Vec<float> n = negative_abs(x);
  return select_at_least(n, -limit, n, Vec<float>::broadcast(-limit));
#endif
}

// look_up(table, rounded) is table[k mod 32], given k + kRounder or that times a power of two.
// It exists where it costs one instruction.
#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)

#define OW_HAS_LOOK_UP
OW_INLINE Vec<float> look_up(const float (&table)[32], Vec<float> rounded) {
  return {_mm512_permutex2var_ps(_mm512_loadu_ps(table), _mm512_castps_si512(rounded.raw),
                                 _mm512_loadu_ps(table + 16))};
}
OW_INLINE Vec<float> positive_part(Vec<float> x) {
  return {_mm512_max_ps(_mm512_setzero_ps(), x.raw)};
}

#elif defined(OW_TARGET_AVX2)

OW_INLINE Vec<float> positive_part(Vec<float> x) {
  return {_mm256_max_ps(_mm256_setzero_ps(), x.raw)};
}

#elif defined(OW_TARGET_SCALAR)

#define OW_HAS_LOOK_UP
OW_INLINE Vec<float> look_up(const float (&table)[32], Vec<float> rounded) {
  return {table[bits_of(rounded)[0] % 32]};
}
// A branch on the sign of real data is mispredicted half the time.
OW_INLINE Vec<float> positive_part(Vec<float> x) {
  return from_bits<float>(bits_of(x) & (uint32_t{x.raw < 0} - 1));
}

#endif

}  // namespace ow::OW_ISA
