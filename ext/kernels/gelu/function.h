// Exact GELU of vectors, as max(z, 0) + n * cdf(n) with n = -|z|.
//
// float32: within 4 ULP for z >= -1, relative 5e-5 on [-7, -1], and 0 below.
// float64: within 4 ULP for z >= -1, relative 1e-12 on [-37.5, -1], and 0 below.
// NaN gives NaN, +inf gives +inf and -inf gives 0.
#pragma once

#include "kernels/gelu/coefficients.h"
#include "simd/group.h"
#include "simd/lanewise.h"

namespace ow::OW_ISA {

// -|z|, or 0 where it is below the cutoff or NaN: max(z, 0) is then the whole answer.
template <class T>
OW_INLINE Vec<T> tail_argument(Vec<T> z, T cutoff) {
  const Vec<T> n = negative_abs(z);
  return select_at_least(n, cutoff, n, Vec<T>::zero());
}

// The polynomial `power`, scaled by 2^k, where k is the integer nearest a * b, of a * b - k.
template <class T, int N, int Terms>
OW_INLINE Group<T, N> two_to_the_product(const Group<T, N>& a, const Group<T, N>& b,
                                         const T (&power)[Terms]) {
  const Vec<T> rounder = Vec<T>::broadcast(kRounder<T>);
  const auto rounded = OW_EACH(mul_add(a[i], b[i], rounder));
  const auto fraction = polynomial(power, OW_EACH(mul_add(a[i], b[i], rounder - rounded[i])));
  return OW_EACH(times_power_of_two(fraction[i], rounded[i]));
}

#ifdef OW_HAS_LOOK_UP

template <class T>
inline constexpr int kGeluGroup = 2;

template <int N>
OW_INLINE Group<float, N> lower_cdf(const Group<float, N>& n) {
  using T = float;
  using gelu_fit::kPieces;
  const Vec<T> rounder = Vec<T>::broadcast(kRounder<T> * gelu_fit::kPieceWidth);
  const auto piece = OW_EACH(rounder - n[i]);
  const auto offset = OW_EACH(n[i] + (piece[i] - rounder));
  constexpr int kDegree = sizeof kPieces / sizeof kPieces[0] - 1;
  auto sum = OW_EACH(look_up(kPieces[kDegree], piece[i]));
  OW_UNROLLED
  for (int power = kDegree - 1; power >= 0; --power) {
    sum = OW_EACH(mul_add(sum[i], offset[i], look_up(kPieces[power], piece[i])));
  }
  return sum;
}

#else

template <class T>
inline constexpr int kGeluGroup = 4;

// The divider works beside the multipliers, and saves three terms of a plain polynomial.
template <int N>
OW_INLINE Group<float, N> lower_cdf(const Group<float, N>& n) {
  using T = float;
  const auto above = polynomial(gelu_fit::kBendAbove, n);
  const auto below = polynomial(gelu_fit::kBendBelow, n);
  const auto slope =
      OW_EACH(mul_add(n[i], above[i] / below[i], Vec<T>::broadcast(gelu_fit::kSlope)));
  return two_to_the_product(n, slope, gelu_fit::kHalfPower);
}

#endif

template <int N>
OW_INLINE Group<float, N> gelu(const Group<float, N>& z) {
  using T = float;
  const auto n = OW_EACH(tail_argument(z[i], gelu_fit::kFloatCutoff));
  const auto cdf = lower_cdf(n);
  return OW_EACH(mul_add(n[i], cdf[i], positive_part(z[i])));
}

template <int N>
OW_INLINE Group<double, N> gelu(const Group<double, N>& z) {
  using T = double;
  const auto n = OW_EACH(tail_argument(z[i], gelu_fit::kDoubleCutoff));
  const auto above = polynomial(gelu_fit::kTailAbove, n);
  const auto below = polynomial(gelu_fit::kTailBelow, n);
  const auto ratio = OW_EACH(n[i] * above[i] / below[i]);
  const auto square = OW_EACH(n[i] * n[i]);
  const Vec<T> log2_of_bell = Vec<T>::broadcast(-0.72134752044448170368);  // -log2(e) / 2
  const auto bell = two_to_the_product(square, OW_EACH(log2_of_bell), gelu_fit::kPower);
  const auto tail = OW_EACH(mul_add(ratio[i], bell[i], positive_part(z[i])));

  // The tail's roundings add up to more than 4 ULP of a result on [-1, 0].
  const auto odd = polynomial(gelu_fit::kCentre, square);
  const auto centre = OW_EACH(z[i] * mul_add(z[i], odd[i], Vec<T>::broadcast(0.5)));
  return OW_EACH(select_at_least(negative_abs(z[i]), -1.0, centre[i], tail[i]));
}

}  // namespace ow::OW_ISA
