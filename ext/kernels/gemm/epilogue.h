#pragma once

#include <type_traits>

#include "kernels/activation/functions.h"
#include "kernels/gemm/words.h"
#include "kernels/quantise/extremes.h"

namespace ow::gemm::OW_ISA {

// write(activated(read(at, n)), at, n) along a row, of which n lanes are left at `at`.
template <Activation kActivation, class Read, class Write>
OW_INLINE void activate_row(int columns, float slope, const Read& read, const Write& write) {
  using T = float;
  constexpr int N = kGeluGroup;
  int ahead = 0, at = 0;
  const auto next = [&]() OW_INLINE_LAMBDA {
    auto values = OW_EACH(read(ahead + i * kLanes, kLanes));
    ahead += N * kLanes;
    return values;
  };
  const auto put = [&](const Group<T, N>& values) OW_INLINE_LAMBDA {
    OW_UNROLLED
    for (int i = 0; i < N; ++i, at += kLanes) write(values[i], at, kLanes);
  };
  activate_each<kActivation>(columns / (N * kLanes), slope, next, put);
  OW_NOT_UNROLLED
  for (; at < columns; at += kLanes) {
    const int n = at_most(columns - at, kLanes);
    write(activated<kActivation>(Group<T, 1>{read(at, n)}, slope)[0], at, n);
  }
}

OW_INLINE Words combined(Words value, Words residual, bool gated) {
  return gated ? value * residual : value + residual;
}

template <class Stored, class Result, Activation kActivation>
void finish_strip(const Epilogue& epilogue, float* sums, int64_t stride, int rows, int columns) {
  const Words alpha = Words::broadcast(epilogue.alpha), beta = Words::broadcast(epilogue.beta);
  const Stored* c = static_cast<const Stored*>(epilogue.c);
  const Stored* residual = static_cast<const Stored*>(epilogue.residual);
  Result* y = static_cast<Result*>(epilogue.y);
  const float slope = epilogue.slope;
  const bool gated = epilogue.gated;
  const bool c_varies = c && epilogue.c_column_stride != 0;
  const int64_t c_stride = c ? epilogue.c_row_stride : 0, y_stride = epilogue.y_stride;
  for (int row = 0; row < rows; ++row, sums += stride, c += c_stride, y += y_stride) {
    Words constant = Words::broadcast(-0.0f);  // changes no sum, not even a zero
    if (c && !c_varies) constant = beta * Words::broadcast(sum_lanes(load_wide(c, 1)));
    const auto scaled = [&](int at, int n) OW_INLINE_LAMBDA {
      return mul_add(alpha, Words::load(sums + at),
                     c_varies ? beta * load_up_to(c + at, n) : constant);
    };
    const auto write = [&](Words value, int at, int n)
                           OW_INLINE_LAMBDA { store_up_to(y + at, value, n); };
    const auto combine = [&](Words value, int at, int n) OW_INLINE_LAMBDA {
      if (residual) value = combined(value, load_up_to(residual + row * y_stride + at, n), gated);
      write(value, at, n);
    };
    // Beside an activation's arithmetic, a branch for each vector costs nothing.
    if (kActivation == Activation::none && !residual) {
      activate_row<kActivation>(columns, slope, scaled, write);
    } else {
      activate_row<kActivation>(columns, slope, scaled, combine);
    }
  }
}

// With nothing to do before the activation, the rows go through it as one run. A row of a strip is
// so short that, by itself, it mostly waits for its own first and last values.
template <class Result, Activation kActivation, bool kWatched>
void activate_strip(const Epilogue& epilogue, float* sums, int64_t stride, int rows, int columns) {
  using T = float;
  constexpr int N = kGeluGroup, kStep = N * kLanes;
  const float* const residual = static_cast<const float*>(epilogue.residual);
  Result* const y = static_cast<Result*>(epilogue.y);
  const float slope = epilogue.slope;
  const bool gated = epilogue.gated;
  const int64_t y_stride = epilogue.y_stride;
  ExtremesOf seen;
  const auto write = [&](Words value, int64_t at, int n, int chain) OW_INLINE_LAMBDA {
    if (residual) value = combined(value, load_up_to(residual + at, n), gated);
    store_up_to(y + at, value, n);
    if (!kWatched) return;
    seen.meet(n == kLanes ? value : select(Mask<T>::first(n), value, Words::zero()), chain);
  };

  struct Cursor {
    int64_t stride, whole, at = 0, end = whole;
    OW_INLINE void advance() {
      if ((at += kStep) == end) at += stride - whole, end += stride;
    }
  };
  const int whole = columns / kStep * kStep;
  Cursor from{stride, whole}, to{y_stride, whole};
  const auto next = [&]() OW_INLINE_LAMBDA {
    auto values = OW_EACH(Words::load(sums + from.at + i * kLanes));
    from.advance();
    return values;
  };
  const auto put = [&](const Group<T, N>& values) OW_INLINE_LAMBDA {
    OW_UNROLLED
    for (int i = 0; i < N; ++i) write(values[i], to.at + i * kLanes, kLanes, i % 2);
    to.advance();
  };
  activate_each<kActivation>(rows * (whole / kStep), slope, next, put);
  for (int at = whole; at < columns; at += kLanes) {
    OW_NOT_UNROLLED
    for (int row = 0; row < rows; ++row) {
      const Group<T, 1> value{Words::load(sums + row * stride + at)};
      write(activated<kActivation>(value, slope)[0], row * y_stride + at,
            at_most(columns - at, kLanes), 0);
    }
  }
  if (kWatched) seen.merge_into(*epilogue.integers.extremes);
}

template <class Result, bool kWatched = false>
void activate(const Epilogue& epilogue, float* sums, int64_t stride, int rows, int columns) {
  constexpr Finish kByActivation[kActivations] = {
      activate_strip<Result, Activation::none, kWatched>,
      activate_strip<Result, Activation::gelu, kWatched>,
      activate_strip<Result, Activation::relu, kWatched>,
      activate_strip<Result, Activation::gelu_tanh, kWatched>,
      activate_strip<Result, Activation::silu, kWatched>};
  kByActivation[static_cast<int>(epilogue.activation)](epilogue, sums, stride, rows, columns);
}

template <class Stored, class Result = Stored>
void finish(const Epilogue& epilogue, float* sums, int64_t stride, int rows, int columns) {
  if constexpr (!std::is_same_v<Result, Float16>) {
    if (!epilogue.c && !epilogue.residual && epilogue.alpha == 1)
      return activate<Result>(epilogue, sums, stride, rows, columns);
  }
  constexpr Finish kByActivation[kActivations] = {
      finish_strip<Stored, Result, Activation::none>,
      finish_strip<Stored, Result, Activation::gelu>,
      finish_strip<Stored, Result, Activation::relu>,
      finish_strip<Stored, Result, Activation::gelu_tanh>,
      finish_strip<Stored, Result, Activation::silu>};
  kByActivation[static_cast<int>(epilogue.activation)](epilogue, sums, stride, rows, columns);
}

inline void finish_biased(const Epilogue& epilogue, float* sums, int64_t stride, int rows,
                          int columns) {
  const Finish chosen = epilogue.result == DType::bf16 ? activate<BFloat16>
                        : epilogue.integers.extremes   ? activate<float, true>
                                                       : activate<float>;
  chosen(epilogue, sums, stride, rows, columns);
}

}  // namespace ow::gemm::OW_ISA
