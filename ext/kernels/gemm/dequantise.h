// The epilogue of integer sums: zero points and scales, and then that of floats.
#pragma once

#include "kernels/gemm/epilogue.h"
#include "kernels/quantise/extremes.h"
#include "simd/codes.h"

namespace ow::gemm::OW_ISA {

// The arithmetic wraps around, so it is exact wherever the true result fits in 32 bits.
template <bool kZeros, class Put>
OW_INLINE void correct_row(const Dequantising& by, const Dequantising::Row& row, const float* sums,
                           int columns, const Put& put) {
  const Ints zero = Ints::broadcast(row.zero), sum = Ints::broadcast(row.sum);
  const int32_t *column_sums = by.sums, *column_zeros = by.zeros;
  for (int at = 0; at < columns; at += kLanes) {
    Ints exact = Ints::of(bits_of(Words::load(sums + at))) - zero * Ints::load(column_sums + at);
    if constexpr (kZeros) exact = exact - sum * Ints::load(column_zeros + at);
    put(at, exact);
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

inline void finish_integers(const Epilogue& epilogue, float* sums, int64_t stride, int rows,
                            int columns) {
  constexpr int kRows = 8, kStrip = kStripPanels * kPanelColumns;  // stay in the first-level cache
  const Dequantising& by = epilogue.integers;
  const float* scales = by.scales;
  const bool plain =
      epilogue.activation == Activation::none && !epilogue.residual && columns % kLanes == 0;
  const float* bias = static_cast<const float*>(epilogue.c);
  if (by.extras) add_extras(by, sums, stride, rows, columns);
  alignas(64) float floats[kRows * kStrip];
  ExtremesOf seen;
  Epilogue part = epilogue;
  for (int first = 0; first < rows; first += kRows) {
    const int count = at_most(rows - first, kRows);
    const int64_t offset = first * epilogue.y_stride;
    float* y = static_cast<float*>(part.y = static_cast<float*>(epilogue.y) + offset);
    for (int r = 0; r < count; ++r) {
      const Dequantising::Row row = by.rows[first + r];
      const auto each = [&](const auto& put) OW_INLINE_LAMBDA {
        const float* own = sums + (first + r) * stride;
        by.zeros ? correct_row<true>(by, row, own, columns, put)
                 : correct_row<false>(by, row, own, columns, put);
      };
      const auto scaled = [&](int at, Ints exact) OW_INLINE_LAMBDA {
        return to_floats(exact) * (Words::broadcast(row.scale) * Words::load(scales + at));
      };
      float* out = y + r * epilogue.y_stride;
      if (epilogue.result == DType::i32) {
        each([&](int at, Ints exact) OW_INLINE_LAMBDA {
          from_bits<float>(exact.bits()).store_partial(out + at, at_most(columns - at, kLanes));
        });
      } else if (plain && bias) {
        each([&](int at, Ints exact) OW_INLINE_LAMBDA {
          (scaled(at, exact) + Words::load(bias + at)).store(out + at);
        });
      } else {
        out = plain ? out : floats + r * kStrip;
        each([&](int at, Ints exact) OW_INLINE_LAMBDA { scaled(at, exact).store(out + at); });
      }
    }
    if (epilogue.residual) part.residual = static_cast<const float*>(epilogue.residual) + offset;
    if (epilogue.result == DType::f32 && !plain)
      finish<float>(part, floats, kStrip, count, columns);
    for (int r = 0; by.extremes && r < count; ++r) seen.meet(y + r * epilogue.y_stride, columns);
  }
  if (by.extremes) seen.merge_into(*by.extremes);
}

}  // namespace ow::gemm::OW_ISA
