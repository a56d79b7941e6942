// Exact products of 8-bit codes, summed in the 32 bits of each lane of a Vec<float>.
//
// `Codes` is the best form that this target has. A word of A holds kDepth codes of type Stored,
// and load() gives the kDepth int8 weights of each lane's column that meet them. No form uses an
// instruction that saturates.
#pragma once

#include "simd/group.h"
#include "simd/integer.h"

#ifdef OW_EMULATE_AVX512
#include "tests/emulated_dot.h"
#endif

namespace ow::OW_ISA {

template <class To, class From>
OW_INLINE To same_bits(From from) {
  return __builtin_bit_cast(To, from);
}
OW_INLINE Ints as_ints(Vec<float> x) { return Ints::of(bits_of(x)); }
OW_INLINE Vec<float> as_words(Ints x) { return from_bits<float>(x.bits()); }

struct Codes {
  using V = Vec<float>;
  OW_INLINE static V add(V a, V b) { return as_words(as_ints(a) + as_ints(b)); }

#ifdef OW_HAS_DOT
  static constexpr int kDepth = 4;
  OW_INLINE static V load(const int8_t* p) { return V::load(reinterpret_cast<const float*>(p)); }

#ifdef OW_TARGET_NEON
  using Stored = int8_t;  // its dot product takes two signed operands
  OW_INLINE static V multiply_add(float a, V b, V sum) {
    asm volatile("sdot %0.4s, %1.16b, %2.4b[0]" : "+w"(sum.raw) : "w"(b.raw), "w"(a));
    return sum;
  }
#else
  using Stored = uint8_t;
  OW_INLINE static V multiply_add(V a, V b, V sum) {
#if defined(OW_EMULATE_AVX512)
    return emulated::dot_quads(a, b, sum);
#elif defined(OW_TARGET_AVX512)
    // With the intrinsic, GCC copies each sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
    return sum;
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
    return sum;
#endif
  }
#endif

#elif defined(OW_TARGET_AVX512)
  static constexpr int kDepth = 2;
  using Stored = int16_t;
  OW_INLINE static V load(const int8_t* p) {
    return same_bits<V>(
        _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p))));
  }
  OW_INLINE static V multiply_add(V a, V b, V sum) {
    return settled(
        add(sum, same_bits<V>(_mm512_madd_epi16(same_bits<__m512i>(a), same_bits<__m512i>(b)))));
  }

#elif defined(OW_TARGET_AVX2)
  static constexpr int kDepth = 2;
  using Stored = int16_t;
  OW_INLINE static V load(const int8_t* p) {
    return same_bits<V>(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p))));
  }
  OW_INLINE static V multiply_add(V a, V b, V sum) {
    return settled(
        add(sum, same_bits<V>(_mm256_madd_epi16(same_bits<__m256i>(a), same_bits<__m256i>(b)))));
  }

#elif defined(OW_TARGET_NEON)
  static constexpr int kDepth = 1;
  using Stored = int32_t;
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

#else
  static constexpr int kDepth = 1;
  using Stored = int32_t;
  OW_INLINE static V load(const int8_t* p) { return as_words(Ints::load(p)); }
  OW_INLINE static V multiply_add(V a, V b, V sum) {
    return as_words(as_ints(sum) + as_ints(a) * as_ints(b));
  }
#endif

 private:
  // Integer sums may be reordered, and the compiler would do so until it runs out of registers.
  OW_INLINE static V settled(V sum) {
#if defined(__x86_64__) && !defined(OW_EMULATE_AVX512) && !defined(OW_TARGET_SCALAR)
    asm volatile("" : "+v"(sum.raw));
#endif
    return sum;
  }
};

}  // namespace ow::OW_ISA
