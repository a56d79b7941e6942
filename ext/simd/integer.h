// Ints: an int32 for each lane of Vec<float>, and the way to and from floats and bytes.
#pragma once

#include "simd/mask.h"

namespace ow::OW_ISA {

struct Ints {
  static constexpr int lanes = Vec<float>::lanes;
  typedef int32_t Raw __attribute__((vector_size(sizeof(Vec<float>))));
  Raw raw;

  OW_INLINE static Ints zero() { return {Raw{}}; }
  OW_INLINE static Ints broadcast(int32_t x) { return {Raw{} + x}; }

  // Stored is int32_t, int8_t or uint8_t. Only n elements are touched; the other lanes are zero.
  template <class Stored>
  OW_INLINE static Ints load(const Stored* p, int n = lanes) {
    typedef Stored Narrow __attribute__((vector_size(sizeof(Stored) * lanes)));
    Narrow stored{};
    if (n > 0) __builtin_memcpy(&stored, p, sizeof(Stored) * n);
    return {__builtin_convertvector(stored, Raw)};
  }
  // Values that Stored cannot hold become the nearest that it can.
  template <class Stored>
  OW_INLINE void store(Stored* p, int n = lanes) const {
    typedef Stored Narrow __attribute__((vector_size(sizeof(Stored) * lanes)));
    Ints kept = *this;
    if constexpr (sizeof(Stored) == 1) {
      constexpr int32_t kLeast = Stored(-1) < 0 ? -128 : 0;
      kept = lesser(greater(kept, broadcast(kLeast)), broadcast(kLeast + 255));
    }
    const Narrow stored = __builtin_convertvector(kept.raw, Narrow);
    if (n > 0) __builtin_memcpy(p, &stored, sizeof(Stored) * n);
  }

  // The arithmetic wraps around.
  OW_INLINE friend Ints operator+(Ints a, Ints b) { return of(a.bits() + b.bits()); }
  OW_INLINE friend Ints operator-(Ints a, Ints b) { return of(a.bits() - b.bits()); }
  OW_INLINE friend Ints operator*(Ints a, Ints b) { return of(a.bits() * b.bits()); }
  OW_INLINE friend Ints lesser(Ints a, Ints b) { return {a.raw < b.raw ? a.raw : b.raw}; }
  OW_INLINE friend Ints greater(Ints a, Ints b) { return {a.raw > b.raw ? a.raw : b.raw}; }
  OW_INLINE friend int32_t sum_lanes(Ints a) {
    uint32_t sum = 0;
    uint32_t parts[lanes];  // from the vector itself, GCC extracts them one by one
    __builtin_memcpy(parts, &a, sizeof parts);
    OW_NOT_UNROLLED
    for (uint32_t part : parts) sum += part;
    return static_cast<int32_t>(sum);
  }

  using Bits = BitsOf<float>::type;
  OW_INLINE Bits bits() const { return __builtin_bit_cast(Bits, raw); }
  OW_INLINE static Ints of(Bits bits) { return {__builtin_bit_cast(Raw, bits)}; }
};

OW_INLINE Vec<float> to_floats(Ints x) {
  typedef float Floats __attribute__((vector_size(sizeof(Vec<float>))));
  return __builtin_bit_cast(Vec<float>, __builtin_convertvector(x.raw, Floats));
}

// The nearest integer, and the even one in a tie. It stops at 2^22 either way, and NaN gives 0.
OW_INLINE Ints nearest_ints(Vec<float> x) {
  using V = Vec<float>;
  const V rounder = V::broadcast(kRounder<float>), number = select(is_nan(x), V::zero(), x);
  const V kept = lesser(greater(number, V::broadcast(-0x1p22f)), V::broadcast(0x1p22f));
  return Ints::of(bits_of(kept + rounder) - bits_of(rounder));
}

}  // namespace ow::OW_ISA
