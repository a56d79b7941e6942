// The epilogue of integer sums: zero points and scales, and then that of floats.
#pragma once

#include "kernels/gemm/epilogue.h"
#include "kernels/quantise/extremes.h"
#include "simd/codes.h"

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

inline void add_extras(const Dequantising& by, float* sums, int64_t stride, int rows, int columns) {
  for (int32_t i = by.first_extras[0]; i < by.first_extras[columns]; ++i) {
    const Dequantising::Extra extra = by.extras[i];
    float* sum = sums + (extra.column - by.first_column);
    const uint8_t* code = by.codes + extra.depth;
    for (int row = 0; row < rows; ++row, sum += stride, code += by.code_stride) {
      *sum = same_bits<float>(same_bits<uint32_t>(*sum) + *code * extra.weight);
    }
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

template <Activation kActivation>
void write_floats(const Epilogue& epilogue, float* sums, int64_t stride, int rows, int columns) {
  const Dequantising& by = epilogue.integers;
  const int32_t* column_sums = by.sums;
  const float *scales = by.scales, *bias = static_cast<const float*>(epilogue.c);
  const float* residual = static_cast<const float*>(epilogue.residual);
  float* y = static_cast<float*>(epilogue.y);
  const int64_t y_stride = epilogue.y_stride;
  const bool watched = by.extremes;
  ExtremesOf seen;
  for (int row = 0; row < rows; ++row, sums += stride, y += y_stride) {
    const RowFacts facts = by.rows[row];
    activate_row<kActivation>(
        columns, epilogue.slope,
        [&](int at, int n) OW_INLINE_LAMBDA {
          const Words exact = less_zero(Words::load(sums + at), facts.zero, column_sums + at);
          const Words value = scaled_sums(exact, facts.scale, scales + at);
          return bias ? value + load_up_to(bias + at, n) : value;
        },
        [&](Words value, int at, int n) OW_INLINE_LAMBDA {
          if (residual) value = value + load_up_to(residual + row * y_stride + at, n);
          store_up_to(y + at, value, n);
          if (!watched) return;
          seen.meet(n == kLanes ? value : select(Mask<float>::first(n), value, Words::zero()));
        });
  }
  if (watched) seen.merge_into(*by.extremes);
}

inline void finish_integers(const Epilogue& epilogue, float* sums, int64_t stride, int rows,
                            int columns) {
  constexpr Finish kByActivation[kActivations] = {
      write_floats<Activation::none>, write_floats<Activation::gelu>,
      write_floats<Activation::relu>, write_floats<Activation::gelu_tanh>,
      write_floats<Activation::silu>};
  const Dequantising& by = epilogue.integers;
  if (by.extras) add_extras(by, sums, stride, rows, columns);
  if (by.zeros) subtract_zeros(by, sums, stride, rows, columns);
  const Finish write = epilogue.result == DType::i32
                           ? write_integers
                           : kByActivation[static_cast<int>(epilogue.activation)];
  write(epilogue, sums, stride, rows, columns);
}

}  // namespace ow::gemm::OW_ISA
