#pragma once

#include "simd/inline.h"

namespace ow::OW_ISA {

inline constexpr int kRegisters = 16;

template <class T>
struct Vec {
  static constexpr int lanes = 1;
  T raw;

  OW_INLINE static Vec zero() { return {0}; }
  OW_INLINE static Vec broadcast(T x) { return {x}; }
  OW_INLINE static Vec load(const T* p) { return {*p}; }
  OW_INLINE static Vec load_partial(const T* p, int n) { return {n > 0 ? *p : 0}; }
  OW_INLINE void store(T* p) const { *p = raw; }
  OW_INLINE void store_partial(T* p, int n) const {
    if (n > 0) *p = raw;
  }

  OW_INLINE friend Vec operator+(Vec a, Vec b) { return {a.raw + b.raw}; }
  OW_INLINE friend Vec operator-(Vec a, Vec b) { return {a.raw - b.raw}; }
  OW_INLINE friend Vec operator*(Vec a, Vec b) { return {a.raw * b.raw}; }
  OW_INLINE friend Vec operator/(Vec a, Vec b) { return {a.raw / b.raw}; }
  OW_INLINE friend Vec mul_add(Vec a, Vec b, Vec c) { return a * b + c; }
  OW_INLINE friend T sum_lanes(Vec a) { return a.raw; }
  OW_INLINE friend Vec max_or_nan(Vec a, Vec b) { return a.raw > b.raw || a.raw != a.raw ? a : b; }
  OW_INLINE friend Vec lesser(Vec a, Vec b) { return {a.raw < b.raw ? a.raw : b.raw}; }
  OW_INLINE friend unsigned below_or_nan(Vec a, Vec b) { return !(a.raw >= b.raw); }
};

OW_INLINE Vec<float> sqrt(Vec<float> a) { return {__builtin_sqrtf(a.raw)}; }
OW_INLINE Vec<double> sqrt(Vec<double> a) { return {__builtin_sqrt(a.raw)}; }
OW_INLINE Vec<float> abs(Vec<float> a) { return {__builtin_fabsf(a.raw)}; }
OW_INLINE Vec<double> abs(Vec<double> a) { return {__builtin_fabs(a.raw)}; }

}  // namespace ow::OW_ISA
