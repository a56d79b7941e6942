// Elements of any floating type as doubles, converted by definition rather than as the kernels do.
#pragma once

#include <cmath>

#include "runtime/tensor.h"

namespace ow::test {

struct Format {
  int mantissa;      // stored bits
  int min_exponent;  // of a normal number
};

inline Format format_of(DType dtype) {
  if (dtype == DType::f16) return {10, -14};
  if (dtype == DType::bf16) return {7, -126};
  return dtype == DType::f32 ? Format{23, -126} : Format{52, -1022};
}

inline double ulp(DType dtype, double x) {
  const Format format = format_of(dtype);
  return std::ldexp(1.0, std::max(std::ilogb(x), format.min_exponent) - format.mantissa);
}

// To nearest, ties to even.
inline double rounded(DType dtype, double x) {
  if (!std::isfinite(x)) return x;
  const double step = ulp(dtype, x), result = std::nearbyint(x / step) * step;
  return std::ilogb(result) > 1 - format_of(dtype).min_exponent ? x * INFINITY : result;
}

inline double get(const Tensor& tensor, int64_t index) {
  if (tensor.dtype == DType::f64) return tensor.as<double>()[index];
  if (tensor.dtype == DType::f32) return tensor.as<float>()[index];
  const auto [mantissa, min_exponent] = format_of(tensor.dtype);
  const int bits = tensor.as<uint16_t>()[index];
  const int exponent = (bits & 0x7fff) >> mantissa, fraction = bits & ((1 << mantissa) - 1);
  double magnitude = fraction ? NAN : INFINITY;
  if (exponent != 0x7fff >> mantissa) {
    magnitude = std::ldexp(fraction + (exponent ? 1 << mantissa : 0),
                           std::max(exponent - 1, 0) + min_exponent - mantissa);
  }
  return bits & 0x8000 ? -magnitude : magnitude;
}

inline void set(const Tensor& tensor, int64_t index, double x) {
  if (tensor.dtype == DType::f64) {
    tensor.as<double>()[index] = x;
  } else if (tensor.dtype == DType::f32) {
    tensor.as<float>()[index] = static_cast<float>(x);
  } else {
    const auto [mantissa, min_exponent] = format_of(tensor.dtype);
    const double magnitude = std::fabs(rounded(tensor.dtype, x));
    int bits = std::isnan(x) ? 0x7fff : 0x7fff >> mantissa << mantissa;
    if (std::isfinite(magnitude)) {
      bits = ((std::max(std::ilogb(magnitude), min_exponent) - min_exponent) << mantissa) +
             static_cast<int>(magnitude / ulp(tensor.dtype, magnitude));
    }
    tensor.as<uint16_t>()[index] = bits | (std::signbit(x) ? 0x8000 : 0);
  }
}

// Equal, or both NaN.
inline bool same(double a, double b) { return a == b || (std::isnan(a) && std::isnan(b)); }

}  // namespace ow::test
