#pragma once

#include "simd/avx512_intrinsics.h"
#include "simd/inline.h"

namespace ow::OW_ISA {

inline constexpr int kRegisters = 32;

template <class T>
struct Vec;

template <>
struct Vec<float> {
  static constexpr int lanes = 16;
  __m512 raw;

  OW_INLINE static Vec zero() { return {_mm512_setzero_ps()}; }
  OW_INLINE static Vec broadcast(float x) { return {_mm512_set1_ps(x)}; }
  OW_INLINE static Vec load(const float* p) { return {_mm512_loadu_ps(p)}; }
  OW_INLINE static Vec load_partial(const float* p, int n) {
    return {_mm512_maskz_loadu_ps(first(n), p)};
  }
  OW_INLINE void store(float* p) const { _mm512_storeu_ps(p, raw); }
  OW_INLINE void store_partial(float* p, int n) const { _mm512_mask_storeu_ps(p, first(n), raw); }
  OW_INLINE static __mmask16 first(int n) { return static_cast<__mmask16>((1u << n) - 1); }
};

OW_INLINE Vec<float> operator+(Vec<float> a, Vec<float> b) { return {_mm512_add_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator-(Vec<float> a, Vec<float> b) { return {_mm512_sub_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator*(Vec<float> a, Vec<float> b) { return {_mm512_mul_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator/(Vec<float> a, Vec<float> b) { return {_mm512_div_ps(a.raw, b.raw)}; }
OW_INLINE Vec<float> mul_add(Vec<float> a, Vec<float> b, Vec<float> c) {
  return {_mm512_fmadd_ps(a.raw, b.raw, c.raw)};
}
OW_INLINE Vec<float> sqrt(Vec<float> a) { return {_mm512_sqrt_ps(a.raw)}; }
OW_INLINE Vec<float> abs(Vec<float> a) { return {_mm512_abs_ps(a.raw)}; }
OW_INLINE float sum_lanes(Vec<float> a) { return _mm512_reduce_add_ps(a.raw); }

template <>
struct Vec<double> {
  static constexpr int lanes = 8;
  __m512d raw;

  OW_INLINE static Vec zero() { return {_mm512_setzero_pd()}; }
  OW_INLINE static Vec broadcast(double x) { return {_mm512_set1_pd(x)}; }
  OW_INLINE static Vec load(const double* p) { return {_mm512_loadu_pd(p)}; }
  OW_INLINE static Vec load_partial(const double* p, int n) {
    return {_mm512_maskz_loadu_pd(first(n), p)};
  }
  OW_INLINE void store(double* p) const { _mm512_storeu_pd(p, raw); }
  OW_INLINE void store_partial(double* p, int n) const { _mm512_mask_storeu_pd(p, first(n), raw); }
  OW_INLINE static __mmask8 first(int n) { return static_cast<__mmask8>((1u << n) - 1); }
};

OW_INLINE Vec<double> operator+(Vec<double> a, Vec<double> b) {
  return {_mm512_add_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> operator-(Vec<double> a, Vec<double> b) {
  return {_mm512_sub_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> operator*(Vec<double> a, Vec<double> b) {
  return {_mm512_mul_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> operator/(Vec<double> a, Vec<double> b) {
  return {_mm512_div_pd(a.raw, b.raw)};
}
OW_INLINE Vec<double> mul_add(Vec<double> a, Vec<double> b, Vec<double> c) {
  return {_mm512_fmadd_pd(a.raw, b.raw, c.raw)};
}
OW_INLINE Vec<double> sqrt(Vec<double> a) { return {_mm512_sqrt_pd(a.raw)}; }
OW_INLINE Vec<double> abs(Vec<double> a) { return {_mm512_abs_pd(a.raw)}; }
OW_INLINE double sum_lanes(Vec<double> a) { return _mm512_reduce_add_pd(a.raw); }

template <int Step>
OW_INLINE void unzip(Vec<float>& a, Vec<float>& b) {
  const __m512 x = a.raw, y = b.raw;
  a.raw = Step < 4 ? _mm512_shuffle_ps(x, y, 0x88) : _mm512_shuffle_f32x4(x, y, 0x88);
  b.raw = Step < 4 ? _mm512_shuffle_ps(x, y, 0xdd) : _mm512_shuffle_f32x4(x, y, 0xdd);
}
template <int Step>
OW_INLINE void unzip(Vec<double>& a, Vec<double>& b) {
  const __m512d x = a.raw, y = b.raw;
  a.raw = Step < 2 ? _mm512_unpacklo_pd(x, y) : _mm512_shuffle_f64x2(x, y, 0x88);
  b.raw = Step < 2 ? _mm512_unpackhi_pd(x, y) : _mm512_shuffle_f64x2(x, y, 0xdd);
}

// As unsigned integers, numbers without a sign keep their order and every NaN is above them.
OW_INLINE Vec<float> max_or_nan(Vec<float> a, Vec<float> b) {
  return {_mm512_castsi512_ps(
      _mm512_max_epu32(_mm512_castps_si512(a.raw), _mm512_castps_si512(b.raw)))};
}
OW_INLINE Vec<double> max_or_nan(Vec<double> a, Vec<double> b) {
  return {_mm512_castsi512_pd(
      _mm512_max_epu64(_mm512_castpd_si512(a.raw), _mm512_castpd_si512(b.raw)))};
}
OW_INLINE Vec<float> lesser(Vec<float> a, Vec<float> b) { return {_mm512_min_ps(a.raw, b.raw)}; }
OW_INLINE Vec<double> lesser(Vec<double> a, Vec<double> b) { return {_mm512_min_pd(a.raw, b.raw)}; }
OW_INLINE unsigned below_or_nan(Vec<float> a, Vec<float> b) {
  return _mm512_cmp_ps_mask(a.raw, b.raw, _CMP_NGE_UQ);
}
OW_INLINE unsigned below_or_nan(Vec<double> a, Vec<double> b) {
  return _mm512_cmp_pd_mask(a.raw, b.raw, _CMP_NGE_UQ);
}

}  // namespace ow::OW_ISA
