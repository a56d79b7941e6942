// exp, sigmoid and tanh of Vec<float>. The bounds hold on every ISA, and NaN gives NaN.
//
//            error    range
//   exp      1.5 ULP  0 where the result would be subnormal (x < -87.33), +inf above 88.72
//   sigmoid  3 ULP    0 where the result would be subnormal (x < -87.33)
//   tanh     3 ULP    everywhere; it is odd, and never beyond 1
#pragma once

#include "simd/mask.h"

namespace ow::OW_ISA {

inline constexpr float kLeastExponent = -87.33654f;
inline constexpr float kGreatestExponent = 88.72283f;

// exp(x) = 2^k * (1 + excess)
struct Exponential {
  Vec<float> rounded;  // k + kRounder
  Vec<float> excess;
};

OW_INLINE Exponential exponential(Vec<float> x) {
  using V = Vec<float>;
  const V rounder = V::broadcast(kRounder<float>);
  const V rounded = mul_add(x, V::broadcast(1.44269504f), rounder), k = rounded - rounder;
  // ln 2 in two parts. The first is so short that k times it is exact, even without FMA.
  const V r = mul_add(k, V::broadcast(-1.42860677e-6f), mul_add(k, V::broadcast(-0x1.62e4p-1f), x));
  // Taylor's series, whose next term is below 2^-27 for |r| <= ln(2) / 2.
  V sum = V::broadcast(1.0f / 5040);
  constexpr float kFactorials[] = {720, 120, 24, 6, 2};
#pragma GCC unroll 8
  for (float factorial : kFactorials) sum = mul_add(sum, r, V::broadcast(1 / factorial));
  return {rounded, mul_add(sum * r, r, r)};
}

OW_INLINE Vec<float> exp(Vec<float> x) {
  using V = Vec<float>;
  const auto [rounded, excess] = exponential(x);
  const V result = times_power_of_two(excess + V::broadcast(1), rounded);
  const V beyond = x + V::broadcast(__builtin_inff());  // or NaN
  return select(less(x, V::broadcast(kLeastExponent)), V::zero(),
                select(at_most(x, V::broadcast(kGreatestExponent)), result, beyond));
}

OW_INLINE Vec<float> sigmoid(Vec<float> x) {
  using V = Vec<float>;
  const V one = V::broadcast(1), small = exp(negative_abs(x));
  return select(less(x, V::zero()), small, one) / (one + small);
}

OW_INLINE Vec<float> tanh(Vec<float> x) {
  using V = Vec<float>;
  const V one = V::broadcast(1), n = greater(V::broadcast(-10), negative_abs(x));
  const auto [rounded, excess] = exponential(n + n);
  const V power = times_power_of_two(one, rounded);
  const V m = mul_add(power, excess, power - one);  // exp(2n) - 1, which keeps its digits near 0
  const V size = abs(m / (m + V::broadcast(2)));
  return from_bits<float>(bits_of(size) | (bits_of(x) & 0x80000000u));
}

}  // namespace ow::OW_ISA
