// Exact products of 8-bit codes, summed in the 32 bits of each lane of a Vec<float>.
//
// In each form, a word of A holds kDepth codes of type Stored, and load() gives the kDepth int8
// weights of each lane's column that meet them. `Codes` is the best form that takes any weights.
#pragma once

#include "simd/group.h"
#include "simd/integer.h"

namespace ow::OW_ISA {

template <class To, class From>
OW_INLINE To same_bits(From from) {
  return __builtin_bit_cast(To, from);
}

template <int Depth, class Code>
struct CodeForm {
  using V = Vec<float>;
  using Stored = Code;
  static constexpr int kDepth = Depth;

  OW_INLINE static V add(V a, V b) { return from_bits<float>(bits_of(a) + bits_of(b)); }
  OW_INLINE static V load(const int8_t* p) { return V::load(reinterpret_cast<const float*>(p)); }
};

}  // namespace ow::OW_ISA

#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX2)
#include "simd/codes_x86.h"
#else

namespace ow::OW_ISA {

#if defined(OW_HAS_DOT)
// NEON's dot product takes two signed operands.
struct Codes : CodeForm<4, int8_t> {
  OW_INLINE static V multiply_add(float a, V b, V sum) {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum.raw) : "w"(b.raw), "w"(a));
    return sum;
  }
};
#elif defined(OW_TARGET_NEON)
struct Codes : CodeForm<1, int32_t> {
  OW_INLINE static V load(const int8_t* p) {
    uint32_t four;
    __builtin_memcpy(&four, p, sizeof four);
    return same_bits<V>(vmovl_s8(vreinterpret_s8_u32(vdup_n_u32(four))));
  }
  OW_INLINE static V multiply_add(float a, V b, V sum) {
    return same_bits<V>(vmlal_lane_s16(same_bits<int32x4_t>(sum),
                                       vget_low_s16(same_bits<int16x8_t>(b)),
                                       vreinterpret_s16_f32(vdup_n_f32(a)), 0));
  }
};
#else
struct Codes : CodeForm<1, int32_t> {
  OW_INLINE static V load(const int8_t* p) { return from_bits<float>(Ints::load(p).bits()); }
  OW_INLINE static V multiply_add(V a, V b, V sum) {
    return from_bits<float>(bits_of(sum) + bits_of(a) * bits_of(b));
  }
};
#endif

}  // namespace ow::OW_ISA
#endif
