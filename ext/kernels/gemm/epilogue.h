#pragma once

#include <type_traits>

#include "kernels/activation/functions.h"
#include "kernels/gemm/words.h"
#include "kernels/quantise/extremes.h"

namespace ow::gemm::OW_ISA {

// Stores result(value, i) for the i-th of the values.
template <class Result, int N, class Finished>
OW_INLINE void store_group(Result* y, const Group<float, N>& values, const Finished& result) {
  OW_UNROLLED
  for (int i = 0; i < N; i += 1 + kNarrowsTwo<Result>) {
    if constexpr (kNarrowsTwo<Result>) {
      store_two(y + i * kLanes, result(values[i], i), result(values[i + 1], i + 1));
    } else {
      store_narrow(y + i * kLanes, result(values[i], i));
    }
  }
}

// Stores then(activated(read(at, n)), at, n) along a row, of which n lanes are left at `at`.
template <Activation kActivation, class Result, class Read, class Then>
OW_INLINE void activate_row(Result* y, int columns, float slope, const Read& read,
                            const Then& then) {
  using T = float;
  constexpr int N = kGroupOf<kActivation>;
  int ahead = 0, at = 0;
  const auto next = [&]() OW_INLINE_LAMBDA {
    auto values = OW_EACH(read(ahead + i * kLanes, kLanes));
    ahead += N * kLanes;
    return values;
  };
  const auto put = [&](const Group<T, N>& values) OW_INLINE_LAMBDA {
    store_group(y + at, values, [&](Words value, int i) OW_INLINE_LAMBDA {
      return then(value, at + i * kLanes, kLanes);
    });
    at += N * kLanes;
  };
  activate_each<kActivation>(columns / (N * kLanes), slope, next, put);
  OW_NOT_UNROLLED
  for (; at < columns; at += kLanes) {
    const int n = at_most(columns - at, kLanes);
    store_up_to(y + at, then(activated<kActivation>(Group<T, 1>{read(at, n)}, slope)[0], at, n), n);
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
    const auto alone = [](Words value, int, int) OW_INLINE_LAMBDA { return value; };
    const auto combine = [&](Words value, int at, int n) OW_INLINE_LAMBDA {
      if (residual) value = combined(value, load_up_to(residual + row * y_stride + at, n), gated);
      return value;
    };
    // Beside an activation's arithmetic, a branch for each vector costs nothing.
    if (kActivation == Activation::none && !residual) {
      activate_row<kActivation>(y, columns, slope, scaled, alone);
    } else {
      activate_row<kActivation>(y, columns, slope, scaled, combine);
    }
  }
}

// With nothing to do before the activation, the rows go through it as one run. A row of a strip is
// so short that, by itself, it mostly waits for its own first and last values.
template <class Result, Activation kActivation, bool kWatched>
void activate_strip(const Epilogue& epilogue, float* sums, int64_t stride, int rows, int columns) {
  using T = float;
  constexpr int N = kGroupOf<kActivation>, kStep = N * kLanes;
  const float* const residual = static_cast<const float*>(epilogue.residual);
  Result* const y = static_cast<Result*>(epilogue.y);
  const float slope = epilogue.slope;
  const bool gated = epilogue.gated;
  const int64_t y_stride = epilogue.y_stride;
  ExtremesOf seen;
  const auto result = [&](Words value, int64_t at, int n, int chain) OW_INLINE_LAMBDA {
    if (residual) value = combined(value, load_up_to(residual + at, n), gated);
    if (kWatched)
      seen.meet(n == kLanes ? value : select(Mask<T>::first(n), value, Words::zero()), chain);
    return value;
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
    store_group(y + to.at, values, [&](Words value, int i) OW_INLINE_LAMBDA {
      return result(value, to.at + i * kLanes, kLanes, i % 2);
    });
    to.advance();
  };
  activate_each<kActivation>(rows * (whole / kStep), slope, next, put);
  for (int at = whole; at < columns; at += kLanes) {
    OW_NOT_UNROLLED
    for (int row = 0; row < rows; ++row) {
      const Group<T, 1> value{Words::load(sums + row * stride + at)};
      const int64_t place = row * y_stride + at;
      const int n = at_most(columns - at, kLanes);
      store_up_to(y + place, result(activated<kActivation>(value, slope)[0], place, n, 0), n);
    }
  }
  if (kWatched) seen.merge_into(*epilogue.integers.extremes);
}

// With nothing to do but round. Beside a shallow product, even this is a tenth of the time.
template <class Result>
OW_INLINE void narrow_strip(const Epilogue& epilogue, const float* sums, int64_t stride, int rows,
                            int columns) {
  Result* y = static_cast<Result*>(epilogue.y);
  for (const int64_t y_stride = epilogue.y_stride; rows > 0;
       --rows, sums += stride, y += y_stride) {
    activate_row<Activation::none>(
        y, columns, 0, [&](int at, int) OW_INLINE_LAMBDA { return Words::load(sums + at); },
        [](Words value, int, int) OW_INLINE_LAMBDA { return value; });
  }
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
  if (!epilogue.c && !epilogue.residual && epilogue.alpha == 1) {
    if (Half<Result> && epilogue.activation == Activation::none)
      return narrow_strip<Result>(epilogue, sums, stride, rows, columns);
    if constexpr (!std::is_same_v<Result, Float16>)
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
