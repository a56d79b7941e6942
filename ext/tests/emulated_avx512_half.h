// The 16-bit AVX-512 intrinsics that SIMDe 0.8 lacks.
#pragma once

#include "tests/emulated_avx512.h"

namespace ow::emulated {

template <class To, class ToElement, class FromElement, class From>
static To convert_lanes(From from) {
  FromElement in[16];
  ToElement out[16];
  std::memcpy(in, &from, sizeof in);
  for (int i = 0; i < 16; ++i) out[i] = static_cast<ToElement>(in[i]);
  To to;
  std::memcpy(&to, out, sizeof out);
  return to;
}

[[maybe_unused]] static simde__m512 from_float16(__m256i halves) {
  const __m256 parts[] = {_mm256_cvtph_ps(_mm256_castsi256_si128(halves)),
                          _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1))};
  return __builtin_bit_cast(simde__m512, parts);
}

[[maybe_unused]] static __m256i to_float16(simde__m512 x, int /*rounding*/) {
  __m256 parts[2];
  std::memcpy(parts, &x, sizeof x);
  return _mm256_set_m128i(_mm256_cvtps_ph(parts[1], _MM_FROUND_TO_NEAREST_INT),
                          _mm256_cvtps_ph(parts[0], _MM_FROUND_TO_NEAREST_INT));
}

}  // namespace ow::emulated

#undef _mm256_maskz_loadu_epi16
#undef _mm256_mask_storeu_epi16
#undef _mm512_cvtepu16_epi32
#undef _mm512_cvtepi32_epi16
#undef _mm512_cvtph_ps
#undef _mm512_cvtps_ph
#define _mm256_maskz_loadu_epi16 ow::emulated::masked_load<__m256i, uint16_t>
#define _mm256_mask_storeu_epi16 ow::emulated::masked_store<uint16_t>
#define _mm512_cvtepu16_epi32 ow::emulated::convert_lanes<simde__m512i, uint32_t, uint16_t>
#define _mm512_cvtepi32_epi16 ow::emulated::convert_lanes<__m256i, uint16_t, uint32_t>
#define _mm512_cvtph_ps ow::emulated::from_float16
#define _mm512_cvtps_ph ow::emulated::to_float16
