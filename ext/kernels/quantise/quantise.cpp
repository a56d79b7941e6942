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

// The bits of floats of one sign rise with their size, and NaN's lie beyond infinity's. So the
// greatest as signed numbers and as unsigned ones tell all, in half the steps that floats take.
Extremes of_row(const float* x, int64_t count) {
  constexpr int kChains = 2;
  constexpr uint32_t kSign = 1u << 31;
  Ints positive[kChains] = {};
  Ints::Bits negative[kChains] = {Ints::Bits{} + kSign, Ints::Bits{} + kSign};
  const auto meet = [&](int chain, V values) OW_INLINE_LAMBDA {
    const Ints::Bits bits = bits_of(values);
    positive[chain] = greater(positive[chain], Ints::of(bits));
    negative[chain] = bits > negative[chain] ? bits : negative[chain];
  };
  int64_t at = 0;
  for (; at + kChains * V::lanes <= count; at += kChains * V::lanes) {
    read_ahead<kChains * sizeof(V)>(x + at);
    meet(0, V::load(x + at)), meet(1, V::load(x + at + V::lanes));
  }
  for (; at < count; at += V::lanes) meet(0, load_up_to(x + at, count - at));
  const auto greatest = [](Ints first, Ints second) OW_INLINE_LAMBDA {
    const Ints infinity = Ints::of(bits_of(V::broadcast(__builtin_inff())));
    return max_lanes(from_bits<float>(lesser(greater(first, second), infinity).bits()));
  };
  return {greatest(Ints::of(negative[0] - kSign), Ints::of(negative[1] - kSign)),
          greatest(positive[0], positive[1])};
}

// Writes clamp(round(quotient) + zero) for four vectors, and returns sums of some of those codes.
// On x86 the packing clamps, and NaN converts to the least integer. So does 2^31, which a quotient
// must therefore not reach.
OW_INLINE Ints store_codes(const V (&quotients)[4], int32_t zero, uint8_t* out) {
#ifdef OW_TARGET_AVX2
  const auto pair = [&](int i) OW_INLINE_LAMBDA {
    const __m256i both = _mm256_packs_epi32(_mm256_cvtps_epi32(quotients[i].raw),
                                            _mm256_cvtps_epi32(quotients[i + 1].raw));
    return _mm256_adds_epi16(both, _mm256_set1_epi16(zero));
  };
  const __m256i mixed = _mm256_packus_epi16(pair(0), pair(2));
  const __m256i order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(out), _mm256_permutevar8x32_epi32(mixed, order));
  return __builtin_bit_cast(Ints, _mm256_sad_epu8(mixed, _mm256_setzero_si256()));
#elif defined(OW_TARGET_AVX512)
  const auto pair = [&](int i) OW_INLINE_LAMBDA {
    const __m512i both = _mm512_packs_epi32(_mm512_cvtps_epi32(quotients[i].raw),
                                            _mm512_cvtps_epi32(quotients[i + 1].raw));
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
                               uint8_t* codes, int64_t chunk_stride) {
  constexpr int kStep = 4 * V::lanes;
  const auto place = [&](uint64_t at) OW_INLINE_LAMBDA {
    return codes + at / kCodeRoom * chunk_stride + at % kCodeRoom;
  };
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
    step(x + at, place(at));
  }
  if (at < count) {
    float rest[kStep];
    for (float& value : rest) value = __builtin_nanf("");
    // As a loop this becomes a masked load, which can fault at a page's end: see load_partial.
    __builtin_memcpy(rest, x + at, (count - at) * sizeof(float));
    step(rest, place(at));
  }
  return sum_lanes(sum);
}

uint32_t quantise(const float* x, int64_t count, float scale, int32_t zero, uint8_t* codes,
                  int64_t chunk_stride) {
  // Intel's divider takes 11 cycles for 16 lanes. A product with the rounded reciprocal, corrected
  // once by its exact remainder, is the rounded quotient too (Brisebarre, Muller and Raina, 2004).
  if (V::lanes == 16 && scale > 0x1p-60f && scale < 0x1p60f) {
    const V reciprocal = V::broadcast(1 / scale), negative = V::broadcast(-scale);
    const V most = V::broadcast(512 * scale);
    const auto divide = [&](V given) OW_INLINE_LAMBDA {
      const V values = lesser(most, given), guess = values * reciprocal;
      return mul_add(mul_add(guess, negative, values), reciprocal, guess);
    };
    return quantise_by(divide, x, count, zero, codes, chunk_stride);
  }
  const V divisor = V::broadcast(scale);
  const auto divide = [&](V values)
                          OW_INLINE_LAMBDA { return lesser(V::broadcast(255), values / divisor); };
  return quantise_by(divide, x, count, zero, codes, chunk_stride);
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
