// Exact GELU of vectors, as max(z, 0) + n * cdf(n) with n = -|z|.
//
// float32: within 4 ULP for z >= -1, relative 5e-5 on [-7, -1], and 1e-11 below.
// float64: within 4 ULP for z >= -1, relative 1e-12 on [-37.5, -1], and 0 below.
// NaN gives NaN, +inf gives +inf and -inf gives 0.
#pragma once

#include "kernels/activation/coefficients.h"
#include "simd/group.h"
#include "simd/lanewise.h"

namespace ow::OW_ISA {

// -|z|, or 0 where it is below the cutoff or NaN: max(z, 0) is then the whole answer.
template <class T>
OW_INLINE Vec<T> tail_argument(Vec<T> z, T cutoff) {
  const Vec<T> n = negative_abs(z);
  return select_at_least(n, cutoff, n, Vec<T>::zero());
}

// positive + scale * 2^(a * b), where `power` approximates 2^f for |f| <= 1/2.
template <class T, int N, int Terms>
OW_INLINE Group<T, N> add_power_of_two(const Group<T, N>& positive, const Group<T, N>& scale,
                                       const Group<T, N>& a, const Group<T, N>& b,
                                       const T (&power)[Terms]) {
  const Vec<T> rounder = Vec<T>::broadcast(kRounder<T>);
  auto rounded = OW_EACH(mul_add(a[i], b[i], rounder));
  auto excess = OW_EACH(mul_add(a[i], b[i], rounder - rounded[i]));
  auto scaled = OW_EACH(times_power_of_two(scale[i], rounded[i]));
  auto fraction = polynomial(power, excess);
  return OW_EACH(mul_add(scaled[i], fraction[i], positive[i]));
}

#ifdef OW_HAS_LOOK_UP

template <int N>
OW_INLINE Group<float, N> gelu(const Group<float, N>& z) {
  using T = float;
  using gelu_fit::kPieces;
  // The last piece is zero, and stands for all beyond it.
  auto n = OW_EACH(negative_size_up_to(z[i], 31 * gelu_fit::kPieceWidth));
  const Vec<T> rounder = Vec<T>::broadcast(kRounder<T> * gelu_fit::kPieceWidth);
  auto piece = OW_EACH(rounder - n[i]);
  auto offset = OW_EACH(n[i] + (piece[i] - rounder));
  constexpr int kDegree = sizeof kPieces / sizeof kPieces[0] - 1;
  auto sum = OW_EACH(look_up(kPieces[kDegree], piece[i]));
  OW_UNROLLED
  for (int power = kDegree - 1; power >= 0; --power) {
    sum = OW_EACH(mul_add(sum[i], offset[i], look_up(kPieces[power], piece[i])));
  }
  return OW_EACH(mul_add(n[i], sum[i], positive_part(z[i])));
}

#else

// The work comes in two halves, which gelu_of_each keeps apart.
template <int N>
struct Begun {
  Group<float, N> positive, n;
  Group<float, N> bend;
};

// The divider works beside the multipliers, and saves three terms of a plain polynomial.
template <int N>
OW_INLINE Begun<N> begin_gelu(const Group<float, N>& z) {
  using T = float;
  auto n = OW_EACH(tail_argument(z[i], gelu_fit::kFloatCutoff));
  auto above = polynomial(gelu_fit::kBendAbove, n);
  auto below = polynomial(gelu_fit::kBendBelow, n);
  return {OW_EACH(positive_part(z[i])), n, OW_EACH(above[i] / below[i])};
}

template <int N>
OW_INLINE Group<float, N> end_gelu(const Begun<N>& begun) {
  using T = float;
  auto n = OW_EACH(begun.n[i]);
  // log2(2 cdf(n)) / n
  auto slope = OW_EACH(mul_add(n[i], begun.bend[i], Vec<T>::broadcast(gelu_fit::kSlope)));
  return add_power_of_two(begun.positive, n, n, slope, gelu_fit::kHalfPower);
}

template <int N>
OW_INLINE Group<float, N> gelu(const Group<float, N>& z) {
  return end_gelu(begin_gelu(z));
}

#endif

template <int N>
OW_INLINE Group<double, N> gelu(const Group<double, N>& z) {
  using T = double;
  auto n = OW_EACH(tail_argument(z[i], gelu_fit::kDoubleCutoff));
  auto above = polynomial(gelu_fit::kTailAbove, n);
  auto below = polynomial(gelu_fit::kTailBelow, n);
  auto ratio = OW_EACH(n[i] * above[i] / below[i]);
  auto square = OW_EACH(n[i] * n[i]);
  const Vec<T> log2_of_bell = Vec<T>::broadcast(-0.72134752044448170368);  // -log2(e) / 2
  auto tail = add_power_of_two(OW_EACH(positive_part(z[i])), ratio, square, OW_EACH(log2_of_bell),
                               gelu_fit::kPower);

  // The tail's roundings add up to more than 4 ULP of a result on [-1, 0].
  auto odd = polynomial(gelu_fit::kCentre, square);
  auto centre = OW_EACH(z[i] * mul_add(z[i], odd[i], Vec<T>::broadcast(0.5)));
  return OW_EACH(select_at_least(negative_abs(z[i]), -1.0, centre[i], tail[i]));
}

// put(gelu(next())), `count` times. Where GELU has halves, each runs over a batch in a loop of its
// own: the whole chain is too long for the processor to overlap with the next, and its constants
// too many for the registers. Elsewhere next() comes a round early, so that the chain need not wait
// for it. A slow put() is a chain of its own, and gets a third loop or comes a round late.
template <bool kSlowPut, class Next, class Put>
OW_INLINE void gelu_of_each(int64_t count, const Next& next, const Put& put) {
  if constexpr (requires { begin_gelu(next()); }) {
    constexpr int kBatch = 32;
    decltype(begin_gelu(next())) begun[kBatch];
    for (; count > 0; count -= kBatch) {
      const int batch = count < kBatch ? count : kBatch;
      OW_NOT_UNROLLED
      for (int i = 0; i < batch; ++i) begun[i] = begin_gelu(next());
      OW_NOT_UNROLLED
      for (int i = 0; i < batch; ++i) {
        if constexpr (kSlowPut) {
          begun[i].n = end_gelu(begun[i]);
        } else {
          put(end_gelu(begun[i]));
        }
      }
      if constexpr (kSlowPut) {
        _Pragma("GCC unroll 4") for (int i = 0; i < batch; ++i) put(begun[i].n);
      }
    }
  } else if (count > 0) {
    auto z = next();
    if (kSlowPut && count > 1) {
      auto result = gelu(z);
      for (z = next(); --count > 1;) {
        auto later = next();
        put(result);
        result = gelu(z), z = later;
      }
      put(result);
    }
    while (--count > 0) {
      auto later = next();
      put(gelu(z));
      z = later;
    }
    put(gelu(z));
  }
}

}  // namespace ow::OW_ISA
