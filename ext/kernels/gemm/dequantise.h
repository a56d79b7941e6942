// The epilogue of integer sums: zero points and scales, and then that of floats.
#pragma once

#include "kernels/gemm/epilogue.h"

namespace ow::gemm::OW_ISA {

inline void subtract_zeros(const Dequantising& by, float* sums, int64_t stride, int rows,
                           int columns) {
  const int32_t* zeros = by.zeros;
  for (int row = 0; row < rows; ++row, sums += stride) {
    const int32_t sum = by.rows[row].sum;
    for (int at = 0; at < columns; at += kLanes)
      less_zero(Words::load(sums + at), sum, zeros + at).store(sums + at);
  }
}

inline void write_integers(const Epilogue& epilogue, float* sums, int64_t stride, int rows,
                           int columns) {
  const int32_t* column_sums = epilogue.integers.sums;
  float* y = static_cast<float*>(epilogue.y);
  for (int row = 0; row < rows; ++row, sums += stride, y += epilogue.y_stride) {
    const int32_t zero = epilogue.integers.rows[row].zero;
    for (int at = 0; at < columns; at += kLanes)
      store_up_to(y + at, less_zero(Words::load(sums + at), zero, column_sums + at), columns - at);
  }
}

inline void scale_sums(const Epilogue& epilogue, float* sums, int64_t stride, int rows,
                       int columns) {
  const Dequantising& by = epilogue.integers;
  const RowFacts* const facts = by.rows;
  const float* bias = static_cast<const float*>(epilogue.c);
  for (int at = 0; at < columns; at += kLanes) {
    const Words added = bias ? load_up_to(bias + at, columns - at) : Words::broadcast(-0.0f);
    const int32_t* column_sums = by.sums + at;
    const float* scales = by.scales + at;
    for (int row = 0; row < rows; ++row) {
      float* sum = sums + row * stride + at;
      const Words exact = less_zero(Words::load(sum), facts[row].zero, column_sums);
      (scaled_sums(exact, facts[row].scale, scales) + added).store(sum);
    }
  }
}

inline void finish_integers(const Epilogue& epilogue, float* sums, int64_t stride, int rows,
                            int columns) {
  const Dequantising& by = epilogue.integers;
  if (by.zeros) subtract_zeros(by, sums, stride, rows, columns);
  if (epilogue.result == DType::i32) return write_integers(epilogue, sums, stride, rows, columns);
  scale_sums(epilogue, sums, stride, rows, columns);
  finish_biased(epilogue, sums, stride, rows, columns);
}

}  // namespace ow::gemm::OW_ISA
