// Vec<float> as a carrier of bfloat16 pairs: each lane holds an even element and, above it, an odd.
#pragma once

#include "simd/half.h"

namespace ow::OW_ISA {

OW_INLINE Vec<float> even_of_pairs(Vec<float> pairs) {
  return from_bits<float>(bits_of(pairs) << 16);
}
OW_INLINE Vec<float> odd_of_pairs(Vec<float> pairs) {
  // Read each time, since a full tile has no register to spare for it.
  static const volatile FloatBits kUpperHalf = FloatBits{} + 0xffff0000;
  return from_bits<float>(bits_of(pairs) & kUpperHalf);
}

// n elements, rounded to bfloat16; the rest are zero.
template <class Stored>
OW_INLINE Halves load_as_bf16(const Stored* p, int n) {
  if constexpr (Half<Stored>) {
    return n >= Vec<float>::lanes ? load_halves(p) : load_halves(p, n);
  } else {
    return narrow(load_up_to(p, n), BFloat16{});
  }
}

#ifdef OW_TARGET_AVX2
// The top bit of a dropped half rounds up, once a tie beside an even one has lost it. Not for NaN.
OW_INLINE __m256i rounded_by(__m256i kept, __m256i dropped) {
  const __m256i is_even = _mm256_andnot_si256(kept, _mm256_set1_epi16(1));
  return _mm256_add_epi16(kept, _mm256_srli_epi16(_mm256_subs_epu16(dropped, is_even), 15));
}
#endif

// The lanes of one and then of the other, rounded to bfloat16.
OW_INLINE Vec<float> narrowed_side_by_side(Vec<float> low, Vec<float> high) {
#if defined(OW_TARGET_AVX512_BF16) && !defined(OW_EMULATE_AVX512)
  return __builtin_bit_cast(Vec<float>, _mm512_cvtne2ps_pbh(high.raw, low.raw));
#else
#ifdef OW_TARGET_AVX2
  if (!_mm256_movemask_ps(_mm256_cmp_ps(low.raw, high.raw, _CMP_UNORD_Q))) [[likely]] {
    const __m256i apart = _mm256_broadcastsi128_si256(
        _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i first = _mm256_shuffle_epi8(__m256i(bits_of(low)), apart);
    const __m256i second = _mm256_shuffle_epi8(__m256i(bits_of(high)), apart);
    const __m256i rounded =
        rounded_by(_mm256_unpackhi_epi64(first, second), _mm256_unpacklo_epi64(first, second));
    return {_mm256_castsi256_ps(_mm256_permute4x64_epi64(rounded, 0xd8))};
  }
#endif
  const Halves both[] = {narrow(low, BFloat16{}), narrow(high, BFloat16{})};
  return __builtin_bit_cast(Vec<float>, both);
#endif
}

// Whether store_two is faster than two calls of store_narrow.
template <class Stored>
inline constexpr bool kNarrowsTwo = false;
#ifdef OW_TARGET_AVX2
template <>
inline constexpr bool kNarrowsTwo<BFloat16> = true;
#endif

OW_INLINE void store_two(BFloat16* p, Vec<float> low, Vec<float> high) {
  const Vec<float> both = narrowed_side_by_side(low, high);
  __builtin_memcpy(static_cast<void*>(p), &both, sizeof both);
}

// Pairs up the first n elements, up to two for each lane.
template <class Stored>
OW_INLINE Vec<float> load_pairs(const Stored* p, int n) {
  constexpr int kLanes = Vec<float>::lanes;
  if (Half<Stored> && n >= 2 * kLanes) {
    Vec<float> pairs;
    __builtin_memcpy(&pairs, p, sizeof pairs);
    return pairs;
  }
#if defined(OW_TARGET_AVX512_BF16) && !defined(OW_EMULATE_AVX512)
  if (!Half<Stored> && n >= 2 * kLanes)
    return narrowed_side_by_side(load_wide(p), load_wide(p + kLanes));
#endif
  const Halves low = load_as_bf16(p, n);
  const Halves high = n > kLanes ? load_as_bf16(p + kLanes, n - kLanes) : Halves{};
#ifdef OW_TARGET_AVX512_BF16
  return {_mm512_castsi512_ps(_mm512_inserti64x4(_mm512_castsi256_si512(low), high, 1))};
#else
  const Halves both[] = {low, high};
  return __builtin_bit_cast(Vec<float>, both);
#endif
}

OW_INLINE Vec<float> make_pairs(Halves even, Halves odd) {
  return from_bits<float>(bits_of(widen(even, BFloat16{})) >> 16 | bits_of(widen(odd, BFloat16{})));
}

// Cuts both short.
OW_INLINE Vec<float> upper_halves(Vec<float> even, Vec<float> odd) {
#if defined(OW_TARGET_AVX512_BF16) && !defined(OW_EMULATE_AVX512)
  const __m512i down = _mm512_set4_epi32(0x0f0e, 0x0b0a, 0x0706, 0x0302);
  return {_mm512_castsi512_ps(_mm512_mask_shuffle_epi8(
      _mm512_castps_si512(odd.raw), 0x3333333333333333, _mm512_castps_si512(even.raw), down))};
#else
  return from_bits<float>(bits_of(even) >> 16 | (bits_of(odd) & 0xffff0000));
#endif
}

// Rounds both to nearest.
OW_INLINE Vec<float> make_pairs(Vec<float> even, Vec<float> odd) {
#if defined(OW_TARGET_AVX512_BF16) && !defined(OW_EMULATE_AVX512)
  const FloatBits order =
      FloatBits{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001 + (16 << 16);
  return {_mm512_castsi512_ps(_mm512_permutexvar_epi16(
      __m512i(order), __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(odd.raw, even.raw))))};
#else
  return make_pairs(narrow(even, BFloat16{}), narrow(odd, BFloat16{}));
#endif
}

// The same, and it keeps denormals. A NaN must be one that came from a bfloat16, or the CPU's
// default one: their lower halves are zero, so they survive the rounding without a test.
OW_INLINE Vec<float> round_into_pairs(Vec<float> even, Vec<float> odd) {
  const FloatBits low = bits_of(even), high = bits_of(odd);
#if defined(OW_TARGET_AVX512) && !defined(OW_EMULATE_AVX512)
  // The kept halves of both go in one vector and the dropped ones in another, to round at once.
  const __m512i swap = _mm512_set4_epi32(0x0d0c0f0e, 0x09080b0a, 0x05040706, 0x01000302);
  constexpr __mmask64 kLower = 0x3333333333333333;
  const __m512i kept = _mm512_mask_shuffle_epi8(__m512i(high), kLower, __m512i(low), swap);
  const __m512i dropped = _mm512_mask_shuffle_epi8(__m512i(low), ~kLower, __m512i(high), swap);
  const __m512i one = _mm512_set1_epi16(1), half = _mm512_set1_epi16(INT16_MIN);
  const __mmask32 up = _mm512_cmpgt_epu16_mask(dropped | (kept & one), half);
  return {_mm512_castsi512_ps(_mm512_mask_add_epi16(kept, up, kept, one))};
#elif defined(OW_TARGET_AVX2)
  const __m256i kept = _mm256_blend_epi16(__m256i(low >> 16), __m256i(high), 0xaa);
  const __m256i dropped = _mm256_blend_epi16(__m256i(low), __m256i(high << 16), 0xaa);
  return {_mm256_castsi256_ps(rounded_by(kept, dropped))};
#else
  return from_bits<float>((low + 0x7fff + (low >> 16 & 1)) >> 16 |
                          ((high + 0x7fff + (high >> 16 & 1)) & 0xffff0000));
#endif
}

#ifdef OW_TARGET_AVX512_BF16
// Adds both products of each lane's pairs. Denormals count as zero.
OW_INLINE Vec<float> dot_pairs(Vec<float> a, Vec<float> b, Vec<float> sum) {
  return {_mm512_dpbf16_ps(sum.raw, __builtin_bit_cast(__m512bh, a.raw),
                           __builtin_bit_cast(__m512bh, b.raw))};
}
#endif

}  // namespace ow::OW_ISA
