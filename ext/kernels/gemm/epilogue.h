#pragma once

#include "kernels/gelu/function.h"
#include "kernels/gemm/slots.h"

namespace ow::gemm::OW_ISA {

template <class Stored, bool Gelu>
void finish_strip(const Epilogue& epilogue, const float* sums, int64_t stride, int rows,
                  int columns) {
  using T = float;
  constexpr int N = kGeluGroup;
  const Slots alpha = Slots::broadcast(epilogue.alpha), beta = Slots::broadcast(epilogue.beta);
  const Stored* c = static_cast<const Stored*>(epilogue.c);
  Stored* y = static_cast<Stored*>(epilogue.y);
  const bool c_varies = c && epilogue.c_column_stride != 0;
  const int64_t c_stride = c ? epilogue.c_row_stride : 0, y_stride = epilogue.y_stride;
  for (int row = 0; row < rows; ++row, sums += stride, c += c_stride, y += y_stride) {
    Slots constant = Slots::broadcast(-0.0f);  // changes no sum, not even a zero
    if (c && !c_varies) constant = beta * Slots::broadcast(sum_lanes(load_wide(c, 1)));
    const auto scaled = [&](int at, int n) OW_INLINE_LAMBDA {
      return mul_add(alpha, Slots::load(sums + at),
                     c_varies ? beta * load_up_to(c + at, n) : constant);
    };
    int read = 0, at = 0;
    const auto next = [&]() OW_INLINE_LAMBDA {
      auto values = OW_EACH(scaled(read + i * kLanes, kLanes));
      read += N * kLanes;
      return values;
    };
    const auto put = [&](const Group<T, N>& values) OW_INLINE_LAMBDA {
      OW_UNROLLED
      for (int i = 0; i < N; ++i, at += kLanes) store_narrow(y + at, values[i]);
    };
    if constexpr (Gelu) {
      gelu_of_each(columns / (N * kLanes), next, put);
    } else {
      while (at + N * kLanes <= columns) put(next());
    }
    OW_NOT_UNROLLED
    for (; at < columns; at += kLanes) {
      Group<T, 1> value{scaled(at, columns - at)};
      if constexpr (Gelu) value = gelu(value);
      store_narrow(y + at, value[0], at_most(columns - at, kLanes));
    }
  }
}

}  // namespace ow::gemm::OW_ISA
