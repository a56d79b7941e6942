// A yes or no for each lane, and the maxima that are built on it.
#pragma once

#include <utility>

#include "simd/lanewise.h"

namespace ow::OW_ISA {

template <class T>
struct Mask {
  using Bits = typename BitsOf<T>::type;
  Bits raw;  // a lane is all ones or all zeros

  // The first n lanes, for 0 <= n <= lanes.
  OW_INLINE static Mask first(int n) {
    const Bits index = []<int... Lane>(std::integer_sequence<int, Lane...>) {
      return Bits{Lane...};
    }(std::make_integer_sequence<int, Vec<T>::lanes>());
    return {__builtin_bit_cast(Bits, index < Bits{} + static_cast<uint32_t>(n))};
  }
  OW_INLINE friend Mask operator&(Mask a, Mask b) { return {a.raw & b.raw}; }
  OW_INLINE friend Mask operator|(Mask a, Mask b) { return {a.raw | b.raw}; }
  OW_INLINE friend Mask operator~(Mask a) { return {~a.raw}; }

  // Bit i is lane i.
  OW_INLINE unsigned bits() const {
#ifdef OW_TARGET_AVX2
    return sign_bits(from_bits<T>(raw));
#else
    return below_or_nan(from_bits<T>(raw), Vec<T>::zero());  // a lane of ones reads as a NaN
#endif
  }
  OW_INLINE bool any() const { return bits() != 0; }
  OW_INLINE bool all() const { return bits() == (1u << Vec<T>::lanes) - 1; }
};

template <class T, class Comparison>
OW_INLINE Mask<T> mask_of(Comparison result) {
  using Bits = typename Mask<T>::Bits;
  if constexpr (Vec<T>::lanes == 1) {
    return {Bits{} - static_cast<uint32_t>(result)};
  } else {
    return {__builtin_bit_cast(Bits, result)};
  }
}

// Every comparison with a NaN says no.
template <class T>
OW_INLINE Mask<T> less(Vec<T> a, Vec<T> b) {
  return mask_of<T>(a.raw < b.raw);
}
template <class T>
OW_INLINE Mask<T> at_most(Vec<T> a, Vec<T> b) {
  return mask_of<T>(a.raw <= b.raw);
}
template <class T>
OW_INLINE Mask<T> equal(Vec<T> a, Vec<T> b) {
  return mask_of<T>(a.raw == b.raw);
}
template <class T>
OW_INLINE Mask<T> is_nan(Vec<T> x) {
  return ~equal(x, x);
}

template <class T>
OW_INLINE Vec<T> select(Mask<T> mask, Vec<T> yes, Vec<T> no) {
  return from_bits<T>(mask.raw != 0 ? bits_of(yes) : bits_of(no));
}

// a > b ? a : b, for any signs. One instruction on x86, but it loses a NaN in a.
template <class T>
OW_INLINE Vec<T> greater(Vec<T> a, Vec<T> b) {
  return {a.raw > b.raw ? a.raw : b.raw};
}
// Beside a constant, GCC makes a comparison and a blend of that.
#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)
OW_INLINE Vec<float> greater(Vec<float> a, Vec<float> b) { return {_mm512_max_ps(a.raw, b.raw)}; }
#elif defined(OW_TARGET_AVX2)
OW_INLINE Vec<float> greater(Vec<float> a, Vec<float> b) { return {_mm256_max_ps(a.raw, b.raw)}; }
#endif

// The greater of the two, or NaN if either is.
template <class T>
OW_INLINE Vec<T> maximum(Vec<T> a, Vec<T> b) {
  return select(is_nan(a), a, greater(a, b));
}

template <class T, int Lanes>
OW_INLINE T greatest_of(const void* lanes) {
  typedef T Part __attribute__((vector_size(sizeof(T) * ((Lanes + 1) / 2))));
  Part halves[2];
  __builtin_memcpy(halves, lanes, sizeof(T) * Lanes);
  if constexpr (Lanes == 1) {
    return halves[0][0];
  } else {
    const Part best = halves[0] > halves[1] ? halves[0] : halves[1];
    return greatest_of<T, Lanes / 2>(&best);
  }
}

// The greatest lane, or NaN if any is.
template <class T>
OW_INLINE T max_lanes(Vec<T> x) {
  return is_nan(x).any() ? T(__builtin_nan("")) : greatest_of<T, Vec<T>::lanes>(&x);
}

}  // namespace ow::OW_ISA
