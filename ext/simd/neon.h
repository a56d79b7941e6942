#pragma once

#include <arm_neon.h>

#include "simd/inline.h"

namespace ow::OW_ISA {

inline constexpr int kRegisters = 32;

template <class T>
struct Vec;

template <>
struct Vec<float> {
  static constexpr int lanes = 4;
  float32x4_t raw;

  OW_INLINE static Vec zero() { return {vdupq_n_f32(0)}; }
  OW_INLINE static Vec broadcast(float x) { return {vdupq_n_f32(x)}; }
  OW_INLINE static Vec load(const float* p) { return {vld1q_f32(p)}; }
  OW_INLINE static Vec load_partial(const float* p, int n) {
    if (n == lanes) return load(p);
    Vec v = zero();
    if (n > 0) v.raw = vld1q_lane_f32(p, v.raw, 0);
    if (n > 1) v.raw = vld1q_lane_f32(p + 1, v.raw, 1);
    if (n > 2) v.raw = vld1q_lane_f32(p + 2, v.raw, 2);
    return v;
  }
  OW_INLINE void store(float* p) const { vst1q_f32(p, raw); }
  OW_INLINE void store_partial(float* p, int n) const {
    if (n == lanes) return store(p);
    if (n > 0) vst1q_lane_f32(p, raw, 0);
    if (n > 1) vst1q_lane_f32(p + 1, raw, 1);
    if (n > 2) vst1q_lane_f32(p + 2, raw, 2);
  }
};

OW_INLINE Vec<float> operator+(Vec<float> a, Vec<float> b) { return {vaddq_f32(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator-(Vec<float> a, Vec<float> b) { return {vsubq_f32(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator*(Vec<float> a, Vec<float> b) { return {vmulq_f32(a.raw, b.raw)}; }
OW_INLINE Vec<float> operator/(Vec<float> a, Vec<float> b) { return {vdivq_f32(a.raw, b.raw)}; }
OW_INLINE Vec<float> mul_add(Vec<float> a, Vec<float> b, Vec<float> c) {
  return {vfmaq_f32(c.raw, a.raw, b.raw)};
}
OW_INLINE Vec<float> sqrt(Vec<float> a) { return {vsqrtq_f32(a.raw)}; }
OW_INLINE Vec<float> abs(Vec<float> a) { return {vabsq_f32(a.raw)}; }
OW_INLINE float sum_lanes(Vec<float> a) { return vaddvq_f32(a.raw); }

template <>
struct Vec<double> {
  static constexpr int lanes = 2;
  float64x2_t raw;

  OW_INLINE static Vec zero() { return {vdupq_n_f64(0)}; }
  OW_INLINE static Vec broadcast(double x) { return {vdupq_n_f64(x)}; }
  OW_INLINE static Vec load(const double* p) { return {vld1q_f64(p)}; }
  OW_INLINE static Vec load_partial(const double* p, int n) {
    if (n == lanes) return load(p);
    Vec v = zero();
    if (n > 0) v.raw = vld1q_lane_f64(p, v.raw, 0);
    return v;
  }
  OW_INLINE void store(double* p) const { vst1q_f64(p, raw); }
  OW_INLINE void store_partial(double* p, int n) const {
    if (n == lanes) return store(p);
    if (n > 0) vst1q_lane_f64(p, raw, 0);
  }
};

OW_INLINE Vec<double> operator+(Vec<double> a, Vec<double> b) { return {vaddq_f64(a.raw, b.raw)}; }
OW_INLINE Vec<double> operator-(Vec<double> a, Vec<double> b) { return {vsubq_f64(a.raw, b.raw)}; }
OW_INLINE Vec<double> operator*(Vec<double> a, Vec<double> b) { return {vmulq_f64(a.raw, b.raw)}; }
OW_INLINE Vec<double> operator/(Vec<double> a, Vec<double> b) { return {vdivq_f64(a.raw, b.raw)}; }
OW_INLINE Vec<double> mul_add(Vec<double> a, Vec<double> b, Vec<double> c) {
  return {vfmaq_f64(c.raw, a.raw, b.raw)};
}
OW_INLINE Vec<double> sqrt(Vec<double> a) { return {vsqrtq_f64(a.raw)}; }
OW_INLINE Vec<double> abs(Vec<double> a) { return {vabsq_f64(a.raw)}; }
OW_INLINE double sum_lanes(Vec<double> a) { return vaddvq_f64(a.raw); }

template <int Step>
OW_INLINE void unzip(Vec<float>& a, Vec<float>& b) {
  const float32x4_t x = a.raw, y = b.raw;
  a.raw = vuzp1q_f32(x, y);
  b.raw = vuzp2q_f32(x, y);
}
template <int Step>
OW_INLINE void unzip(Vec<double>& a, Vec<double>& b) {
  const float64x2_t x = a.raw, y = b.raw;
  a.raw = vuzp1q_f64(x, y);
  b.raw = vuzp2q_f64(x, y);
}

OW_INLINE Vec<float> max_or_nan(Vec<float> a, Vec<float> b) { return {vmaxq_f32(a.raw, b.raw)}; }
OW_INLINE Vec<double> max_or_nan(Vec<double> a, Vec<double> b) { return {vmaxq_f64(a.raw, b.raw)}; }
OW_INLINE Vec<float> lesser(Vec<float> a, Vec<float> b) {
  return {vbslq_f32(vcltq_f32(a.raw, b.raw), a.raw, b.raw)};
}
OW_INLINE Vec<double> lesser(Vec<double> a, Vec<double> b) {
  return {vbslq_f64(vcltq_f64(a.raw, b.raw), a.raw, b.raw)};
}
OW_INLINE unsigned below_or_nan(Vec<float> a, Vec<float> b) {
  return vaddvq_u32(vbicq_u32(uint32x4_t{1, 2, 4, 8}, vcgeq_f32(a.raw, b.raw)));
}
OW_INLINE unsigned below_or_nan(Vec<double> a, Vec<double> b) {
  return vaddvq_u64(vbicq_u64(uint64x2_t{1, 2}, vcgeq_f64(a.raw, b.raw)));
}

}  // namespace ow::OW_ISA
