// The two ways to fill the 32-bit words that tiles multiply, and the sizes of the tiles.
#pragma once

#include "kernels/gemm/gemm.h"
#include "simd/integer.h"
#include "simd/pairs.h"
#include "simd/prefetch.h"

namespace ow::gemm::OW_ISA {

using namespace ow::OW_ISA;

using Words = Vec<float>;
inline constexpr int kLanes = Words::lanes;

// 14 x 32 on AVX-512, 6 x 16 on AVX2 and NEON, 3 x 4 on scalar.
inline constexpr int kPanelVectors = kLanes >= 8 ? 2 : 4;
inline constexpr int kTileRows = kLanes == 16 ? 14 : kLanes == 1 ? 3 : 6;
inline constexpr int kDotRows = kRegisters == 16 ? 3 : 6;
inline constexpr int kPanelColumns = kPanelVectors * kLanes;
inline constexpr int64_t kCacheBytes = kLanes == 16 ? 1 << 20 : 512 << 10;
static_assert(kPanelColumns <= kWidestPanel);

// along(p, depth) fills a vector from one line, of which `depth` elements remain.
// across(p, stride, lines, depth) fills it with one word from each of that many lines.
struct Singles {
  static constexpr int kDepth = 1;

  template <class Stored>
  OW_INLINE static Words along(const Stored* p, int depth) {
    return load_up_to(p, depth);
  }
  template <class Stored>
  OW_INLINE static Words across(const Stored* p, int64_t, int lines, int) {
    return load_up_to(p, lines);
  }
  OW_INLINE static Words add(Words a, Words b) { return a + b; }
  OW_INLINE static Words cross(Words a, Words b) { return pinned(a + b); }
  OW_INLINE static Words multiply_add(auto a, Words b, Words sum) { return accumulate(a, b, sum); }
};

struct Pairs {
  static constexpr int kDepth = 2;

  template <class Stored>
  OW_INLINE static Words along(const Stored* p, int depth) {
    return load_pairs(p, depth);
  }
  template <class Stored>
  OW_INLINE static Words across(const Stored* p, int64_t stride, int lines, int depth) {
    return make_pairs(load_as_bf16(p, lines),
                      depth > 1 ? load_as_bf16(p + stride, lines) : Halves{});
  }
  OW_INLINE static Words add(Words a, Words b) { return a + b; }
#ifdef OW_TARGET_AVX512_BF16
  OW_INLINE static Words multiply_add(Words a, Words b, Words sum) { return dot_pairs(a, b, sum); }
#endif
};

// For words that hold integer sums. They wrap around, so the result is exact if it fits in 32 bits.
OW_INLINE Words less_zero(Words sums, int32_t zero, const int32_t* factors) {
  const Ints exact = Ints::of(bits_of(sums)) - Ints::broadcast(zero) * Ints::load(factors);
  return from_bits<float>(exact.bits());
}
OW_INLINE Words scaled_sums(Words sums, float scale, const float* scales) {
  return to_floats(Ints::of(bits_of(sums))) * (Words::broadcast(scale) * Words::load(scales));
}

OW_INLINE int at_most(int64_t value, int limit) { return value < limit ? value : limit; }

// Where a word of the first row lies in the packed A of a tile with that many rows.
OW_INLINE uint64_t word_offset(uint64_t word, int rows) {
  return word / kChunkWords * kChunkWords * (rows - 1) + word;
}

}  // namespace ow::gemm::OW_ISA
