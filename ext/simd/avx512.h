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

}  // namespace ow::OW_ISA
