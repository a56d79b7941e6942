// The exp of softmax and of the gated activations: half the work of simd/math.h's.
//
// Within (3 + |x| / 4) ULP on [-86, 87]. It is 0 below -88.4, may be +inf above 87.7, and is NaN
// for NaN.
#pragma once

#include "kernels/activation/coefficients.h"
#include "simd/group.h"
#include "simd/mask.h"

namespace ow::OW_ISA {

inline constexpr float kVanishingExponent = -88.7f;

#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)

// For x up to 88. A table takes the place of three terms, and so of work for the multipliers.
template <int N>
OW_INLINE Group<float, N> quick_exp(const Group<float, N>& x) {
  using T = float;
  using V = Vec<T>;
  constexpr int kStepBits = 5, kMantissa = BitsOf<T>::mantissa;
  constexpr float kOfZero = -88.03f;  // which rounds to the exponent and step that are all zeros
  const V rounder = V::broadcast(kRounder<T> / (1 << kStepBits) + 127);
  const V log2_e = V::broadcast(1.44269504f);
  auto clamped = OW_EACH(greater(V::broadcast(kOfZero), x[i]));
  auto rounded = OW_EACH(mul_add(clamped[i], log2_e, rounder));
  auto excess = OW_EACH(mul_add(clamped[i], log2_e, rounder - rounded[i]));
  const auto power = [](V steps) OW_INLINE_LAMBDA {
    constexpr uint32_t kFraction = (1 << kMantissa) - 1;
    const auto exponent = bits_of(steps) << (kMantissa - kStepBits);
    const auto fraction = bits_of(look_up(gelu_fit::kPowerSteps, steps));
    return from_bits<T>(exponent ^ ((exponent ^ fraction) & kFraction));
  };
  auto rest = polynomial(gelu_fit::kShortPower, excess);
  return OW_EACH(rest[i] * power(rounded[i]));
}

#else

// For x up to 88.
template <int N>
OW_INLINE Group<float, N> quick_exp(const Group<float, N>& x) {
  using T = float;
  using V = Vec<T>;
  // The 128 is the exponent's bias, and one more since the polynomial gives half of 2^f.
  const V rounder = V::broadcast(kRounder<T> + 128), log2_e = V::broadcast(1.44269504f);
  auto clamped = OW_EACH(greater(V::broadcast(kVanishingExponent), x[i]));
  auto rounded = OW_EACH(mul_add(clamped[i], log2_e, rounder));
#ifdef OW_TARGET_SCALAR
  auto excess = OW_EACH(V{float(clamped[i].raw * 1.4426950408889634 + (rounder - rounded[i]).raw)});
#else
  auto excess = OW_EACH(mul_add(clamped[i], log2_e, rounder - rounded[i]));
#endif
  auto fraction = polynomial(gelu_fit::kHalfPower, excess);
  return OW_EACH(fraction[i] * from_bits<T>(bits_of(rounded[i]) << BitsOf<T>::mantissa));
}

#endif

}  // namespace ow::OW_ISA
