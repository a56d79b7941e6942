// Rows and columns of very different kinds, on which a product that adds A to B would lose digits.
#pragma once

#include "tests/random.h"

namespace ow::test {

enum class Lines { alike, mostly_alike, varied, with_holes };

inline double any_scale(DType dtype) {
  const int most = dtype == DType::f16 ? 3 : pick({3, 30, 45});
  return std::ldexp(1.37, static_cast<int>(generator() % (2 * most + 1)) - most);
}

// Each takes a matrix and its values, as fill() left them.
inline void vary_rows(const Tensor& a, std::vector<double>& values) {
  const int64_t depth = a.shape[1];
  for (int64_t first = 0; first < a.shape.elements(); first += depth) {
    const double scale = any_scale(a.dtype);
    const int64_t kind = generator() % 10, place = generator() % depth;
    for (int64_t k = 0; k < depth; ++k) {
      double& value = values[first + k];
      if (kind == 0) value = 0;
      if (kind == 1 && k != place) value = 0;
      if (kind == 2 && k != place) value /= 1000;
      if (kind == 3) value = std::max(value, 0.0);
      if (kind == 4 && k % 48 >= 32) value /= 1000;
      if (kind == 5 && k >= 32) value /= 1e6;
      set(a, first + k, value * scale);
      value = get(a, first + k);
    }
  }
}

// A hole is where some rows have all their weight.
inline void vary_columns(const Tensor& b, std::vector<double>& values, Lines lines) {
  const int64_t columns = b.shape[1];
  const auto own_scale = [&] { return std::clamp(any_scale(b.dtype), 0x1p-30, 0x1p30); };
  const double common = own_scale();
  for (int64_t column = 0; column < columns; ++column) {
    const bool is_usual = lines == Lines::mostly_alike && column != 70;
    const double scale = column % 23 == 5 ? 0 : is_usual ? common * (1 + column % 6) : own_scale();
    for (int64_t k = 0, at = column; at < b.shape.elements(); ++k, at += columns) {
      const bool is_hole = k < 32 ? column % 7 == 0 : lines == Lines::with_holes && column == 8;
      set(b, at, is_hole ? 0 : values[at] * scale);
      values[at] = get(b, at);
    }
  }
}

}  // namespace ow::test
