#include "kernels/activation/functions.h"
#include "simd/pairs.h"
#include "simd/prefetch.h"

namespace ow::OW_ISA {
namespace {

// The order of a group's elements does not matter here, and bfloat16 converts most cheaply if one
// vector takes the even ones and the other the odd.
template <class Stored>
constexpr bool kInPairs = false;
template <>
constexpr bool kInPairs<BFloat16> = true;

template <class Stored>
OW_INLINE Vec<Wide<Stored>> load_part(const Stored* p, int part) {
  if constexpr (kInPairs<Stored>) {
    constexpr int kTwo = 2 * Vec<float>::lanes;
    const Vec<float> pairs = load_pairs(p + part / 2 * kTwo, kTwo);
    return part % 2 == 0 ? even_of_pairs(pairs) : odd_of_pairs(pairs);
  } else {
    return load_wide(p + part * Vec<Wide<Stored>>::lanes);
  }
}

constexpr int kMostWidened = 8192;  // elements of a bias, which then take 32 KB of the stack
// A tensor that goes on beyond this comes from memory. In the cache, prefetches would cost a tenth.
constexpr size_t kCachedBytes = 4 << 20;

// Rows are ignored: x is one long run, so short rows fill whole vectors too. A step that crosses
// the end of a row reads its bias from a seam, in which the bias wraps around.
template <Activation kActivation, class Stored>
void activate(const void* input, const void* bias_data, void* output, int64_t width, int64_t begin,
              int64_t end, float slope) {
  using T = Wide<Stored>;
  // Doubles have longer chains.
  constexpr int N = sizeof(Vec<T>) >= 32 && sizeof(T) == 8 ? 4 : kGroupOf<kActivation>;
  constexpr int kLanes = Vec<T>::lanes;
  constexpr int kStep = N * kLanes;
  const Stored* x = static_cast<const Stored*>(input) + begin;
  const Stored* bias = static_cast<const Stored*>(bias_data);
  Stored* y = static_cast<Stored*>(output) + begin;
  int64_t count = end - begin;
  int64_t column = begin % width;

  Stored seam[2 * kStep];
  const int64_t seam_start = width > kStep ? width - kStep : 0;
  const bool crosses = column + count > width && (width % kStep != 0 || column % kStep != 0);
  if (crosses) {
    const int64_t read = width - seam_start + (count < kStep ? count : kStep);
    for (int64_t i = 0, from = seam_start; i < read; ++i) {
      seam[i] = bias[from];
      if (++from == width) from = 0;
    }
  }
  const int64_t first_in_seam = crosses ? seam_start : width;
  const auto bias_at = [&](int64_t at) {
    return at >= first_in_seam ? seam + (at - seam_start) : bias + at;
  };

  const bool is_far = kLanes > 1 && begin * sizeof(Stored) >= kCachedBytes;
  const int64_t advance = kStep % width;
  const auto next_bias = [&]() OW_INLINE_LAMBDA {
    const Stored* b = bias_at(column);
    column += advance;
    if (column >= width) column -= width;
    return b;
  };
  const auto next = [&]() OW_INLINE_LAMBDA {
    const Stored* b = next_bias();
    if (is_far) read_ahead<kStep * sizeof(Stored)>(x);
    auto z = OW_EACH(load_part(x, i) + load_part(b, i));
    x += kStep;
    return z;
  };
  const auto put = [&](const Group<T, N>& result) OW_INLINE_LAMBDA {
    if constexpr (kInPairs<Stored>) {
      OW_UNROLLED
      for (int i = 0; i < N; i += 2) {
        const Vec<float> pairs = round_into_pairs(result[i], result[i + 1]);
        __builtin_memcpy(static_cast<void*>(y + i * kLanes), &pairs, sizeof pairs);
      }
    } else {
      OW_UNROLLED
      for (int i = 0; i < N; ++i) store_narrow(y + i * kLanes, result[i]);
    }
    y += kStep;
  };
  // GELU fills the vector pipes, so a half bias is widened once, for the steps until it repeats.
  constexpr bool kMayWiden = Half<Stored> && kActivation == Activation::gelu;
  const int64_t period = width >> __builtin_ctzll(width | kStep);  // over their common divisor
  if (kMayWiden && period <= kMostWidened / kStep && count > 2 * period * kStep) {
    Group<T, N> wide[kMostWidened / kStep];
    Group<T, N>*const last = wide + period - 1, *at = wide;
    for (int step = 0; step < period; ++step) {  // which brings `column` back to where it was
      const Stored* b = next_bias();
      wide[step] = OW_EACH(load_part(b, i));
    }
    const auto next_widened = [&]() OW_INLINE_LAMBDA {
      auto z = OW_EACH(load_part(x, i) + (*at)[i]);
      x += kStep;
      at = at == last ? wide : at + 1;
      return z;
    };
    const auto next_fetched = [&]() OW_INLINE_LAMBDA {
      read_ahead<kStep * sizeof(Stored)>(x);
      return next_widened();
    };
    if (kInPairs<Stored> && is_far) {  // float16 gains nothing by it
      activate_each<kActivation, kInPairs<Stored>>(count / kStep, slope, next_fetched, put);
    } else {
      activate_each<kActivation, kInPairs<Stored>>(count / kStep, slope, next_widened, put);
    }
    column = (column + (at - wide) * kStep) % width;
  } else {
    activate_each<kActivation, kInPairs<Stored>>(count / kStep, slope, next, put);
  }

  count %= kStep;
  const Stored* b = bias_at(column);
  for (int at = 0; at < count; at += kLanes) {
    const int n = count - at < kLanes ? count - at : kLanes;
    Group<T, 1> z{load_wide(x + at, n) + load_wide(b + at, n)};
    store_narrow(y + at, activated<kActivation>(z, slope)[0], n);
  }
}

template <Activation kActivation>
constexpr TypedActivation in_each_type(ActivationKernel in_float64 = nullptr) {
  return {activate<kActivation, Float16>, activate<kActivation, BFloat16>,
          activate<kActivation, float>, in_float64};
}

}  // namespace

constinit const ActivationKernels activation_kernels{{
    {},
    in_each_type<Activation::gelu>(activate<Activation::gelu, double>),
    in_each_type<Activation::relu>(),
    in_each_type<Activation::gelu_tanh>(),
    in_each_type<Activation::silu>(),
}};

}  // namespace ow::OW_ISA
