#include "kernels/quantise/extremes.h"
#include "simd/integer.h"

namespace ow::OW_ISA {
namespace {

using V = Vec<float>;

constexpr int64_t kLongRow = 1 << 14;  // two of which would not stay in the cache

void widen(const float* x, int64_t count, Extremes& extremes) {
  ExtremesOf seen;
  seen.meet(x, count);
  seen.merge_into(extremes);
}

Extremes of_row(const float* x, int64_t count) {
  ExtremesOf seen;
  BitsOf<float>::type spoilt{};  // x - x is +0 unless x is infinite or NaN
  seen.meet(x, count, [&](V values) OW_INLINE_LAMBDA { spoilt |= bits_of(values - values); });
  if (is_nan(from_bits<float>(spoilt)).any()) return {__builtin_inff(), __builtin_inff()};
  return seen.result();
}

// Writes clamp(round(quotient) + zero) for four vectors, and returns sums of some of those codes.
// On x86 the packing clamps, and NaN converts to the least integer.
OW_INLINE Ints store_codes(const V (&quotients)[4], int32_t zero, uint8_t* out) {
  [[maybe_unused]] const auto not_huge = [&](int i) OW_INLINE_LAMBDA {
    return lesser(V::broadcast(255), quotients[i]).raw;
  };
#ifdef OW_TARGET_AVX2
  const auto pair = [&](int i) OW_INLINE_LAMBDA {
    const __m256i both =
        _mm256_packs_epi32(_mm256_cvtps_epi32(not_huge(i)), _mm256_cvtps_epi32(not_huge(i + 1)));
    return _mm256_adds_epi16(both, _mm256_set1_epi16(zero));
  };
  const __m256i mixed = _mm256_packus_epi16(pair(0), pair(2));
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_permutevar8x32_epi32(mixed, order));
  return __builtin_bit_cast(Ints, _mm256_sad_epu8(mixed, _mm256_setzero_si256()));
#elif defined(OW_TARGET_AVX512)
  const auto pair = [&](int i) OW_INLINE_LAMBDA {
    const __m512i both =
        _mm512_packs_epi32(_mm512_cvtps_epi32(not_huge(i)), _mm512_cvtps_epi32(not_huge(i + 1)));
    return _mm512_adds_epi16(both, _mm512_set1_epi16(zero));
  };
  const __m512i mixed = _mm512_packus_epi16(pair(0), pair(2));
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(out, _mm512_permutexvar_epi32(order, mixed));
  return __builtin_bit_cast(Ints, _mm512_sad_epu8(mixed, _mm512_setzero_si512()));
#else
  typedef uint8_t Bytes __attribute__((vector_size(V::lanes)));
  const V rounder = V::broadcast(kRounder<float>);
  const V least = V::broadcast(-zero), greatest = V::broadcast(255 - zero);
  const Ints shift = Ints::broadcast(zero) - Ints::of(bits_of(rounder));
  Ints sums = Ints::zero();
  OW_UNROLLED
  for (int i = 0; i < 4; ++i) {
    const V kept = lesser(greater(quotients[i], least), greatest);
    const Ints codes = Ints::of(bits_of(kept + rounder)) + shift;
    const Bytes bytes = __builtin_convertvector(codes.raw, Bytes);
    __builtin_memcpy(out + i * V::lanes, &bytes, sizeof bytes);
    sums = sums + codes;
  }
  return sums;
#endif
}

template <class Divide>
OW_INLINE uint32_t quantise_by(const Divide& divide, const float* x, int64_t count, int32_t zero,
                               uint8_t* codes) {
  constexpr int kStep = 4 * V::lanes;
  Ints sum = Ints::zero();
  const auto step = [&](const float* from, uint8_t* to) OW_INLINE_LAMBDA {
    V quotients[4];
    OW_UNROLLED
    for (int i = 0; i < 4; ++i) quotients[i] = divide(V::load(from + i * V::lanes));
    sum = sum + store_codes(quotients, zero, to);
  };
  // Beyond where of_row will be on the next row, so that memory works while this divides.
  const int64_t ahead = kReadAhead + (count < kLongRow ? 2 * count * sizeof(float) : 0);
  int64_t at = 0;
  for (; at + kStep <= count; at += kStep) {
    read_ahead<kStep * sizeof(float)>(x + at, ahead);
    step(x + at, codes + at);
  }
  if (at < count) {
    float rest[kStep];
    for (float& value : rest) value = __builtin_nanf("");
    // As a loop this becomes a masked load, which can fault at a page's end: see load_partial.
    __builtin_memcpy(rest, x + at, (count - at) * sizeof(float));
    step(rest, codes + at);
  }
  return sum_lanes(sum);
}

uint32_t quantise(const float* x, int64_t count, float scale, int32_t zero, uint8_t* codes) {
  // Intel's divider takes 11 cycles for 16 lanes. A product with the rounded reciprocal, corrected
  // once by its exact remainder, is the rounded quotient too (Brisebarre, Muller and Raina, 2004).
  if (V::lanes == 16 && scale > 0x1p-60f && scale < 0x1p60f) {
    const V reciprocal = V::broadcast(1 / scale), negative = V::broadcast(-scale);
    const auto divide = [&](V values) OW_INLINE_LAMBDA {
      // Or the remainder of an infinite guess would be NaN.
      const V guess = lesser(V::broadcast(512), values * reciprocal);
      return mul_add(mul_add(guess, negative, values), reciprocal, guess);
    };
    return quantise_by(divide, x, count, zero, codes);
  }
  const V divisor = V::broadcast(scale);
  return quantise_by([&](V values) OW_INLINE_LAMBDA { return values / divisor; }, x, count, zero,
                     codes);
}

uint32_t copy(const uint8_t* __restrict given, int64_t count, uint8_t flip,
              uint8_t* __restrict codes) {
  uint32_t sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += codes[i] = given[i] ^ flip;
  return sum;
}

}  // namespace

constinit const QuantiseKernels quantise_kernels{widen, of_row, quantise, copy};

}  // namespace ow::OW_ISA
