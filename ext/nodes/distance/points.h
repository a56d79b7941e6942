// A matrix with a row for each point, in any of the floating-point types.
#pragma once

#include "runtime/isa.h"
#include "runtime/range.h"
#include "runtime/tensor.h"

namespace ow {

struct Points {
  const void* data;
  DType dtype;
  int64_t count;
  int64_t features;

  static Points of(const Tensor& matrix) {
    return {matrix.data, matrix.dtype, matrix.shape[0], matrix.shape[1]};
  }
  int64_t row_bytes() const { return features * size_of(dtype); }
  const char* row(int64_t index) const {
    return static_cast<const char*>(data) + index * row_bytes();
  }
  Points part(Range rows) const { return {row(rows.first), dtype, rows.count, features}; }

  // Copies those features of those rows, with no gaps. T is at least as wide as dtype.
  template <class T>
  void widen(Range rows, Range run, Isa isa, T* out) const;
};

// The type that distances between rows of these two types are computed in.
constexpr DType computed_in(DType a, DType b) {
  return a == DType::f64 || b == DType::f64 ? DType::f64 : DType::f32;
}

}  // namespace ow
