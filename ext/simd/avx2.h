#pragma once

#include <immintrin.h>

#include <cstdint>

#include "simd/inline.h"

namespace ow::OW_ISA {

inline constexpr int kRegisters = 16;

template <class T>
struct Vec;

template <>
struct Vec<float> {
  static constexpr int lanes = 8;
  __m256 raw;

  OW_INLINE static Vec zero() { return {_mm256_setzero_ps()}; }
  OW_INLINE static Vec broadcast(float x) { return {_mm256_set1_ps(x)}; }
  OW_INLINE static Vec load(const float* p) { return {_mm256_loadu_ps(p)}; }
  OW_INLINE static Vec load_partial(const float* p, int n) {
    const uintptr_t start = reinterpret_cast<uintptr_t>(p), end = start + n * sizeof(float);
    if (((end - 1) ^ (start + 31)) < 4096) [[likely]]
      return {_mm256_maskload_ps(p, first(n))};
    // Masked-off lanes can fault, as they do under qemu. So where they would reach
    // into the next page, load the vector that ends with these elements and rotate it.
    const __m256i mask = _mm256_xor_si256(first(lanes - n), _mm256_set1_epi32(-1));
    const __m256i order =
        _mm256_sub_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(n));
    return {_mm256_permutevar8x32_ps(
        _mm256_maskload_ps(reinterpret_cast<const float*>(end - 32), mask), order)};
  }
  OW_INLINE void store(float* p) const { _mm256_storeu_ps(p, raw); }
  OW_INLINE void store_partial(float* p, int n) const {
    // Masked stores are microcoded on AMD cores.
    if (n == lanes) return store(p);
    __m128 part = _mm256_castps256_ps128(raw);
    if (n & 4) {
      _mm_storeu_ps(p, part);
      part = _mm256_extractf128_ps(raw, 1);
      p += 4;
    }
    if (n & 2) {
      _mm_storeu_si64(p, _mm_castps_si128(part));
      part = _mm_movehl_ps(part, part);
      p += 2;
    }
    if (n & 1) _mm_store_ss(p, part);
  }
  OW_INLINE static __m256i first(int n) {
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }
};

OW_INLINE Vec<float> operator+(Vec<float> a, Vec<float> b) { return {_mm256_add_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator-(Vec<float> a, Vec<float> b) { return {_mm256_sub_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator*(Vec<float> a, Vec<float> b) { return {_mm256_mul_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator/(Vec<float> a, Vec<float> b) { return {_mm256_div_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> mul_add(Vec<float> a, Vec<float> b, Vec<float> c) {
  return {_mm256_fmadd_ps(a.raw, b.raw, c.raw)};
}
OW_INLINE Vec<float> sqrt(Vec<float> a) { return {_mm256_sqrt_ps(a.raw)}; }
OW_INLINE Vec<float> abs(Vec<float> a) { return {_mm256_andnot_ps(_mm256_set1_ps(-0.0f), a.raw)}; }
OW_INLINE float sum_lanes(Vec<float> a) {
  __m128 s = _mm_add_ps(_mm256_castps256_ps128(a.raw), _mm256_extractf128_ps(a.raw, 1));
  s = _mm_add_ps(s, _mm_movehl_ps(s, s));
  return _mm_cvtss_f32(_mm_add_ss(s, _mm_movehdup_ps(s)));
}

template <>
struct Vec<double> {
  static constexpr int lanes = 4;
  __m256d raw;

  OW_INLINE static Vec zero() { return {_mm256_setzero_pd()}; }
  OW_INLINE static Vec broadcast(double x) { return {_mm256_set1_pd(x)}; }
  OW_INLINE static Vec load(const double* p) { return {_mm256_loadu_pd(p)}; }
  OW_INLINE static Vec load_partial(const double* p, int n) {
    return {
        _mm256_castps_pd(Vec<float>::load_partial(reinterpret_cast<const float*>(p), 2 * n).raw)};
  }
  OW_INLINE void store(double* p) const { _mm256_storeu_pd(p, raw); }
  OW_INLINE void store_partial(double* p, int n) const {
    if (n == lanes) return store(p);
    __m128d part = _mm256_castpd256_pd128(raw);
    if (n & 2) {
      _mm_storeu_pd(p, part);
      part = _mm256_extractf128_pd(raw, 1);
      p += 2;
    }
    if (n & 1) _mm_store_sd(p, part);
  }
};

OW_INLINE Vec<double> operator+(Vec<double> a, Vec<double> b) {
  return {_mm256_add_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> operator-(Vec<double> a, Vec<double> b) {
  return {_mm256_sub_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> operator*(Vec<double> a, Vec<double> b) {
  return {_mm256_mul_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> operator/(Vec<double> a, Vec<double> b) {
  return {_mm256_div_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> mul_add(Vec<double> a, Vec<double> b, Vec<double> c) {
  return {_mm256_fmadd_pd(a.raw, b.raw, c.raw)};
}
OW_INLINE Vec<double> sqrt(Vec<double> a) { return {_mm256_sqrt_pd(a.raw)}; }
OW_INLINE Vec<double> abs(Vec<double> a) { return {_mm256_andnot_pd(_mm256_set1_pd(-0.0), a.raw)}; }
OW_INLINE double sum_lanes(Vec<double> a) {
  const __m128d s = _mm_add_pd(_mm256_castpd256_pd128(a.raw), _mm256_extractf128_pd(a.raw, 1));
  return _mm_cvtsd_f64(_mm_add_sd(s, _mm_unpackhi_pd(s, s)));
}

template <int Step>
OW_INLINE void unzip(Vec<float>& a, Vec<float>& b) {
  const __m256 x = a.raw, y = b.raw;
  a.raw = Step < 4 ? _mm256_shuffle_ps(x, y, 0x88)
                   : _mm256_insertf128_ps(x, _mm256_castps256_ps128(y), 1);
  b.raw = Step < 4 ? _mm256_shuffle_ps(x, y, 0xdd) : _mm256_permute2f128_ps(x, y, 0x31);
}
template <int Step>
OW_INLINE void unzip(Vec<double>& a, Vec<double>& b) {
  const __m256d x = a.raw, y = b.raw;
  a.raw =
      Step < 2 ? _mm256_unpacklo_pd(x, y) : _mm256_insertf128_pd(x, _mm256_castpd256_pd128(y), 1);
  b.raw = Step < 2 ? _mm256_unpackhi_pd(x, y) : _mm256_permute2f128_pd(x, y, 0x31);
}

// The instruction returns its second operand when either is NaN, so one of the two keeps it.
OW_INLINE Vec<float> max_or_nan(Vec<float> a, Vec<float> b) {
  return {_mm256_or_ps(_mm256_max_ps(a.raw, b.raw), _mm256_max_ps(b.raw, a.raw))};
}
OW_INLINE Vec<double> max_or_nan(Vec<double> a, Vec<double> b) {
  return {_mm256_or_pd(_mm256_max_pd(a.raw, b.raw), _mm256_max_pd(b.raw, a.raw))};
}
OW_INLINE Vec<float> lesser(Vec<float> a, Vec<float> b) { return {_mm256_min_ps(a.raw, b.raw)}; }
OW_INLINE Vec<double> lesser(Vec<double> a, Vec<double> b) { return {_mm256_min_pd(a.raw, b.raw)}; }
OW_INLINE unsigned sign_bits(Vec<float> a) { return _mm256_movemask_ps(a.raw); }
OW_INLINE unsigned sign_bits(Vec<double> a) { return _mm256_movemask_pd(a.raw); }
OW_INLINE unsigned below_or_nan(Vec<float> a, Vec<float> b) {
  return _mm256_movemask_ps(_mm256_cmp_ps(a.raw, b.raw, _CMP_NGE_UQ));
}
OW_INLINE unsigned below_or_nan(Vec<double> a, Vec<double> b) {
  return _mm256_movemask_pd(_mm256_cmp_pd(a.raw, b.raw, _CMP_NGE_UQ));
}

}  // namespace ow::OW_ISA
