// Brings rows to length 1, for the cosine metric.
#pragma once

#include "kernels/distance/terms.h"

namespace ow::OW_ISA::distance {

template <class T>
OW_INLINE T sum_of_squares(const T* row, int64_t features, T factor) {
  using V = Vec<T>;
  const V scale = V::broadcast(factor);
  V sums[4] = {V::zero(), V::zero(), V::zero(), V::zero()};
  const auto add = [&](V& sum, V x) { sum = mul_add(x * scale, x * scale, sum); };
  int64_t n = 0;
  for (; n + 4 * V::lanes <= features; n += 4 * V::lanes) {
    read_ahead<sizeof sums>(row + n, 2048);
    OW_UNROLLED
    for (int i = 0; i < 4; ++i) add(sums[i], V::load(row + n + i * V::lanes));
  }
  for (; n + V::lanes <= features; n += V::lanes) add(sums[0], V::load(row + n));
  if (n < features) add(sums[1], V::load_partial(row + n, features - n));
  return sum_lanes((sums[0] + sums[1]) + (sums[2] + sums[3]));
}

// A row whose squares overflow or underflow is first moved into range by an exact power of two.
template <class T>
void measure(Rows<T> rows, int64_t features, UnitScale<T>* scales) {
  constexpr T kShift = sizeof(T) == 4 ? 0x1p90 : 0x1p700;
  for (int64_t i = 0; i < rows.count; ++i) {
    const T* row = rows.data + i * rows.stride;
    T coarse = 1;
    T squares = sum_of_squares(row, features, coarse);
    if (squares < 1 / kShift || squares > kShift) {
      coarse = squares < 1 ? kShift : 1 / kShift;
      squares = sum_of_squares(row, features, coarse);
    }
    scales[i] = {coarse, static_cast<T>(1 / __builtin_sqrt(squares))};
  }
}

template <class T>
void normalize(Rows<T> rows, int64_t features, const UnitScale<T>* scales, T* out) {
  using V = Vec<T>;
  for (int64_t i = 0; i < rows.count; ++i, out += features) {
    const T* row = rows.data + i * rows.stride;
    const V coarse = V::broadcast(scales[i].coarse), fine = V::broadcast(scales[i].fine);
    int64_t n = 0;
    const auto scale = [&](int64_t at) { (V::load(row + at) * coarse * fine).store(out + at); };
    for (; n + 4 * V::lanes <= features; n += 4 * V::lanes) {
      OW_UNROLLED
      for (int j = 0; j < 4; ++j) scale(n + j * V::lanes);
    }
    for (; n + V::lanes <= features; n += V::lanes) scale(n);
    if (const int rest = features - n) {
      (V::load_partial(row + n, rest) * coarse * fine).store_partial(out + n, rest);
    }
  }
}

}  // namespace ow::OW_ISA::distance
