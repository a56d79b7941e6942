// NumPy's rules for repeating a tensor.
#pragma once

#include "runtime/tensor.h"

namespace ow {

// The size along the axis that is `back` from the end, counting from 1.
inline int64_t dim_from_end(const Shape& shape, size_t back) {
  return back <= shape.rank() ? shape[shape.rank() - back] : 1;
}

// The strides of a dense tensor that is broadcast to that rank: 0 along the axes that repeat it.
inline Shape broadcast_strides(const Shape& shape, size_t rank) {
  Shape strides;
  strides.resize(rank);
  int64_t stride = shape.elements() > 0;
  for (size_t back = 1; back <= rank; ++back) {
    const int64_t dim = dim_from_end(shape, back);
    strides[rank - back] = dim == 1 ? 0 : stride;
    stride *= dim;
  }
  return strides;
}

// Makes `size` what it and `other` broadcast to. False if they do not.
inline bool broadcast_with(int64_t& size, int64_t other) {
  if (size == 1) size = other;
  return other == 1 || other == size;
}

}  // namespace ow
