// Loads and stores that convert between a stored type and the one that it is computed in:
//   load_wide(p), load_wide(p, n), store_narrow(p, v), store_narrow(p, v, n)     (0 <= n <= lanes)
// float16 and bfloat16 widen to Vec<float>, and narrow to nearest, ties to even; NaN stays NaN.
#pragma once

#include "runtime/dtype.h"
#include "simd/group.h"
#include "simd/lanewise.h"

#if defined(OW_EMULATE_AVX512) && (defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16))
#include "tests/emulated_avx512_half.h"
#endif

namespace ow::OW_ISA {

template <class Stored>
struct Widened {
  using type = float;
};
template <>
struct Widened<double> {
  using type = double;
};
template <class Stored>
using Wide = typename Widened<Stored>::type;

template <class Stored>
concept Half = sizeof(Stored) == 2;

using FloatBits = BitsOf<float>::type;

// Leaves the bfloat16 in the upper half of each lane, and rubbish in the lower. A NaN is made quiet
// instead of rounded, so that its upper half is a NaN too.
OW_INLINE FloatBits round_to_bf16(Vec<float> x) {
  const FloatBits bits = bits_of(x);
  const Vec<float> rounded = from_bits<float>(bits + 0x7fff + (bits >> 16 & 1));
  return bits_of(select_at_least(x, -__builtin_inff(), rounded, from_bits<float>(bits | 0x400000)));
}

// Each ISA has Halves, a register with one 16-bit value for each lane of Vec<float>.
#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)

using Halves = __m256i;

OW_INLINE Halves load_halves(const void* p, int n) {
  return _mm256_maskz_loadu_epi16(Vec<float>::first(n), p);
}
OW_INLINE void store_halves(void* p, Halves h, int n) {
  _mm256_mask_storeu_epi16(p, Vec<float>::first(n), h);
}
OW_INLINE Vec<float> widen(Halves h, Float16) { return {_mm512_cvtph_ps(h)}; }
OW_INLINE Vec<float> widen(Halves h, BFloat16) {
  return from_bits<float>(FloatBits(_mm512_cvtepu16_epi32(h)) << 16);
}
OW_INLINE Halves narrow(Vec<float> x, Float16) {
  return _mm512_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT);
}
OW_INLINE Halves narrow(Vec<float> x, BFloat16) {
#if defined(OW_TARGET_AVX512_BF16) && !defined(OW_EMULATE_AVX512)
  return __builtin_bit_cast(Halves, _mm512_cvtneps_pbh(x.raw));  // flushes denormals
#else
  return _mm512_cvtepi32_epi16(__m512i(round_to_bf16(x) >> 16));
#endif
}

#else
#if defined(OW_TARGET_AVX2)

using Halves = __m128i;

OW_INLINE Vec<float> widen(Halves h, Float16) { return {_mm256_cvtph_ps(h)}; }
OW_INLINE Vec<float> widen(Halves h, BFloat16) {
  const __m256i spread =
      _mm256_setr_epi8(-1, -1, 0, 1, -1, -1, 2, 3, -1, -1, 4, 5, -1, -1, 6, 7,  //
                       -1, -1, 8, 9, -1, -1, 10, 11, -1, -1, 12, 13, -1, -1, 14, 15);
  return {_mm256_castsi256_ps(_mm256_shuffle_epi8(_mm256_broadcastsi128_si256(h), spread))};
}
OW_INLINE Halves narrow(Vec<float> x, Float16) {
  return _mm256_cvtps_ph(x.raw, _MM_FROUND_TO_NEAREST_INT);
}
OW_INLINE Halves narrow(Vec<float> x, BFloat16) {
  const __m256i words = __m256i(round_to_bf16(x) >> 16);
  return _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
}

#elif defined(OW_TARGET_NEON)

using Halves = uint16x4_t;

OW_INLINE Vec<float> widen(Halves h, Float16) { return {vcvt_f32_f16(vreinterpret_f16_u16(h))}; }
OW_INLINE Vec<float> widen(Halves h, BFloat16) {
  return {vreinterpretq_f32_u32(vshll_n_u16(h, 16))};
}
OW_INLINE Halves narrow(Vec<float> x, Float16) { return vreinterpret_u16_f16(vcvt_f16_f32(x.raw)); }
OW_INLINE Halves narrow(Vec<float> x, BFloat16) {
  return vshrn_n_u32(uint32x4_t(round_to_bf16(x)), 16);
}

#else

using Halves = uint16_t;

OW_INLINE Vec<float> widen(Halves h, Float16) {
  const uint32_t sign = uint32_t{h & 0x8000u} << 16, magnitude = h & 0x7fffu;
  uint32_t bits = (magnitude << 13) + ((magnitude >= 0x7c00 ? 224u : 112u) << 23);
  if (magnitude < 0x400) bits = __builtin_bit_cast(uint32_t, magnitude * 0x1p-24f);
  return {__builtin_bit_cast(float, sign | bits)};
}
OW_INLINE Vec<float> widen(Halves h, BFloat16) {
  return {__builtin_bit_cast(float, uint32_t{h} << 16)};
}
OW_INLINE Halves narrow(Vec<float> x, Float16) {
  const uint32_t sign = bits_of(x)[0] >> 16 & 0x8000, bits = bits_of(abs(x))[0];
  if (bits >= (127u + 16) << 23) return sign | (bits > 0x7f800000 ? 0x7e00 : 0x7c00);
  // The last place of 0.5f is float16's smallest denormal, so the addition does the rounding.
  if (bits < (127u - 14) << 23)
    return sign | (__builtin_bit_cast(uint32_t, abs(x).raw + 0.5f) & 0x7ff);
  return sign | (bits - (112u << 23) + 0xfff + (bits >> 13 & 1)) >> 13;
}
OW_INLINE Halves narrow(Vec<float> x, BFloat16) { return round_to_bf16(x)[0] >> 16; }

#endif

// Without masks, a remainder moves through two integer registers.
OW_INLINE uint64_t load_up_to_four(const char* p, int n) {
  uint64_t word = 0;
  if (n >= 4) {
    __builtin_memcpy(&word, p, 8);
    return word;
  }
  uint16_t one = 0;
  uint32_t two;
  if (n & 1) __builtin_memcpy(&one, p + 2 * (n - 1), 2);
  if (!(n & 2)) return one;
  __builtin_memcpy(&two, p, 4);
  return two | uint64_t{one} << 32;
}
OW_INLINE Halves load_halves(const void* p, int n) {
  const char* bytes = static_cast<const char*>(p);
  typedef uint64_t Words __attribute__((vector_size(16)));
  const bool second = sizeof(Halves) > 8 && n > 4;
  const Words words{load_up_to_four(bytes, n), second ? load_up_to_four(bytes + 8, n - 4) : 0};
  Halves h;
  __builtin_memcpy(&h, &words, sizeof h);
  return h;
}
OW_INLINE void store_halves(void* p, Halves h, int n) {
  OW_UNROLLED
  for (int size = Vec<float>::lanes; size > 0; size /= 2) {
    const int at = 2 * (n & -2 * size);
    if (n & size)
      __builtin_memcpy(static_cast<char*>(p) + at, reinterpret_cast<char*>(&h) + at, 2 * size);
  }
}

#endif

OW_INLINE Halves load_halves(const void* p) {
  Halves h;
  __builtin_memcpy(&h, p, sizeof h);
  return h;
}

template <class Stored>
OW_INLINE Vec<Wide<Stored>> load_wide(const Stored* p) {
  if constexpr (Half<Stored>) {
    return widen(load_halves(p), Stored{});
  } else {
    return Vec<Stored>::load(p);
  }
}
template <class Stored>
OW_INLINE Vec<Wide<Stored>> load_wide(const Stored* p, int n) {
  if constexpr (Half<Stored>) {
    return widen(load_halves(p, n), Stored{});
  } else {
    return Vec<Stored>::load_partial(p, n);
  }
}
// For any n >= 0.
template <class Stored>
OW_INLINE Vec<Wide<Stored>> load_up_to(const Stored* p, int n) {
  return n >= Vec<Wide<Stored>>::lanes ? load_wide(p) : load_wide(p, n);
}
template <class Stored>
OW_INLINE void store_narrow(Stored* p, Vec<Wide<Stored>> x) {
  if constexpr (Half<Stored>) {
    const Halves h = narrow(x, Stored{});
    __builtin_memcpy(p, &h, sizeof h);
  } else {
    x.store(p);
  }
}
template <class Stored>
OW_INLINE void store_narrow(Stored* p, Vec<Wide<Stored>> x, int n) {
  if constexpr (Half<Stored>) {
    store_halves(p, narrow(x, Stored{}), n);
  } else {
    x.store_partial(p, n);
  }
}
template <class Stored>
OW_INLINE void store_up_to(Stored* p, Vec<Wide<Stored>> x, int n) {
  n >= Vec<Wide<Stored>>::lanes ? store_narrow(p, x) : store_narrow(p, x, n);
}

}  // namespace ow::OW_ISA
