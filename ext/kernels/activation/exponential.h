// The exp of softmax and of the gated activations: half the work of simd/math.h's.
//
// Within (3 + |x| / 4) ULP on [-86, 87]. It is 0 below -88.4, +inf above 87.7, and NaN for NaN.
#pragma once

#include "kernels/activation/coefficients.h"
#include "simd/group.h"
#include "simd/mask.h"

namespace ow::OW_ISA {

inline constexpr float kVanishingExponent = -88.7f;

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

}  // namespace ow::OW_ISA
