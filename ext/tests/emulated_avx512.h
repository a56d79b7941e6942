// AVX-512 on an AVX2 machine: SIMDe, plus what SIMDe 0.8 lacks, reads too far in or gets wrong.
#pragma once

#include <immintrin.h>

#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>

#include <cstring>

namespace ow::emulated {

template <class Register, class Element>
static Register masked_load(uint64_t mask, const void* source) {
  Element lanes[sizeof(Register) / sizeof(Element)] = {};
  for (size_t i = 0; i < sizeof(Register) / sizeof(Element); ++i) {
    if (mask >> i & 1)
      std::memcpy(lanes + i, static_cast<const Element*>(source) + i, sizeof(Element));
  }
  Register result;
  std::memcpy(&result, lanes, sizeof result);
  return result;
}

template <class Element, class Register>
static void masked_store(void* target, uint64_t mask, Register value) {
  Element lanes[sizeof(Register) / sizeof(Element)];
  std::memcpy(lanes, &value, sizeof value);
  for (size_t i = 0; i < sizeof(Register) / sizeof(Element); ++i) {
    if (mask >> i & 1) std::memcpy(static_cast<Element*>(target) + i, lanes + i, sizeof(Element));
  }
}

template <class Element, class Register>
static Element sum(Register value) {
  Element lanes[sizeof(Register) / sizeof(Element)];
  std::memcpy(lanes, &value, sizeof value);
  for (size_t half = sizeof(Register) / sizeof(Element) / 2; half > 0; half /= 2) {
    for (size_t i = 0; i < half; ++i) lanes[i] += lanes[i + half];
  }
  return lanes[0];
}

}  // namespace ow::emulated

#undef _mm512_abs_ps  // SIMDe's keep the sign of -0 and of NaN
#undef _mm512_abs_pd
#undef _mm512_maskz_loadu_ps
#undef _mm512_maskz_loadu_pd
#undef _mm512_mask_storeu_ps
#undef _mm512_mask_storeu_pd
#undef _mm512_reduce_add_ps
#undef _mm512_reduce_add_pd
#define _mm512_abs_ps(x) simde_mm512_andnot_ps(simde_mm512_set1_ps(-0.0f), x)
#define _mm512_abs_pd(x) simde_mm512_andnot_pd(simde_mm512_set1_pd(-0.0), x)
#define _mm512_maskz_loadu_ps ow::emulated::masked_load<simde__m512, float>
#define _mm512_maskz_loadu_pd ow::emulated::masked_load<simde__m512d, double>
#define _mm512_mask_storeu_ps ow::emulated::masked_store<float>
#define _mm512_mask_storeu_pd ow::emulated::masked_store<double>
#define _mm512_reduce_add_ps ow::emulated::sum<float>
#define _mm512_reduce_add_pd ow::emulated::sum<double>
