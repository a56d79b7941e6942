// float32 products on a matrix unit that multiplies only bfloat16.
//
// A float32 is exactly the sum of three bfloat16 pieces, each at most 2^-8 of the one before. Of
// the nine products of pieces, the three smallest come to at most 2^-23 of the whole, with either
// sign, and are left out. A sum is then rounded six times for 32 terms, and not 32 times.
#pragma once

#include "kernels/gemm/matrix_tiles.h"

namespace ow::gemm::OW_ISA {

template <int kBytes>
OW_INLINE void fetch_piece(const void* first) {
  OW_UNROLLED
  for (int at = 0; at < kBytes; at += 64) read_ahead(first, at);
}

struct Pieces {
  static constexpr bool kCodes = false, kNarrows = true;
  static constexpr int kDepth = 2, kPieces = 3, kPauses = 3;
  static constexpr int kChunkDepth = kDepth * kChunkWords;

  // The unit takes denormals for zero. With both operands this much larger, no piece is one, and
  // no product that float32 could hold. What overflows for it is reported.
  static constexpr float kScale = 0x1p24f;

  OW_INLINE static Words add(Words a, Words b) { return a + b; }

  // Stores the pieces of both, as pairs, that many words apart.
  OW_INLINE static void cut(Words even, Words odd, float* to, int64_t stride) {
    const auto upper = [](FloatBits bits)
                           OW_INLINE_LAMBDA { return from_bits<float>(bits & 0xffff0000); };
    even = even * Words::broadcast(kScale), odd = odd * Words::broadcast(kScale);
    // Rounded, so that the rest has either sign.
    const Words even_top = upper(bits_of(even) + 0x8000), odd_top = upper(bits_of(odd) + 0x8000);
    upper_halves(even_top, odd_top).store(to);
    even = even - even_top, odd = odd - odd_top;
    upper_halves(even, odd).store(to + stride);
    upper_halves(even - upper(bits_of(even)), odd - upper(bits_of(odd))).store(to + 2 * stride);
  }

  // In this order, each product shares an operand with the one before, and the largest is
  // rounded least often.
  template <bool kTall>
  OW_INLINE static void add_chunk(const float* a, int rows, const char* b, const auto& pause) {
    using Sums = matrix::Sums<kTall>;
    const int64_t piece = rows * kChunkWords;
    const auto next_a = [&](int index) OW_INLINE_LAMBDA {
      fetch_piece<(1 + kTall) * kChunkBytes / 2>(a + (kPieces + index) * piece);
    };
    const auto next_b = [&](int index) OW_INLINE_LAMBDA {
      fetch_piece<kChunkBytes>(b + (kPieces + index) * kChunkBytes);
    };
    Sums::template add<true, true>(a + 2 * piece, kChunkWords, b), next_a(2);
    Sums::template add<true, false>(a + piece, kChunkWords, b), next_b(0), pause();
    Sums::template add<false, true>(a, kChunkWords, b + kChunkBytes), next_a(0);
    Sums::template add<true, false>(a, kChunkWords, b), next_a(1), pause();
    Sums::template add<false, true>(a, kChunkWords, b + 2 * kChunkBytes), next_b(1);
    Sums::template add<false, true>(a, kChunkWords, b), next_b(2), pause();
  }
};

// Both packers pair each element of a chunk's first half with its place in the second, which takes
// no shuffle across lanes. A becomes [chunk][piece][row][word], from contiguous rows.
template <class Stored>
void cut_rows(const Operand& a, int rows, int depth, float* packed) {
  const int64_t piece = rows * kChunkWords;
  const int64_t ahead = rows_ahead(depth * sizeof(Stored), a.line_stride * sizeof(Stored));
  for (int row = 0; row < rows; ++row) {
    const Stored* p = static_cast<const Stored*>(a.data) + row * a.line_stride;
    float* out = packed + row * kChunkWords;
    int k = 0;
    for (; k + Pieces::kChunkDepth <= depth; k += Pieces::kChunkDepth, out += 3 * piece) {
      read_ahead<Pieces::kChunkDepth * sizeof(Stored)>(p + k, ahead);
      Pieces::cut(load_wide(p + k), load_wide(p + k + kLanes), out, piece);
    }
    if (const int left = depth - k) {
      Pieces::cut(load_up_to(p + k, left),
                  left > kLanes ? load_wide(p + k + kLanes, left - kLanes) : Words::zero(), out,
                  piece);
    }
  }
}

// A panel becomes [chunk][piece][word][column], padded to whole chunks.
template <class Panel>
void cut_panel(const Cut& cut, int first, int end) {
  constexpr int kPiece = kChunkWords * kPanelColumns;
  const char* const from = cut.from;
  float* const to = reinterpret_cast<float*>(cut.to);
  const uint64_t depth = cut.depth;
  for (int word = first; word < end; ++word) {
    const uint64_t chunk = uint64_t(word) / kChunkWords, k = word + chunk * kChunkWords;
    float* out = to + word * kPanelColumns + chunk * 2 * kPiece;
    const auto load = [&](uint64_t at, int v) OW_INLINE_LAMBDA {
      if (at >= depth) return Words::zero();
      return Panel::load(from + at / Panel::kParts * Panel::kRowBytes, v, at % Panel::kParts);
    };
    OW_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v)
      Pieces::cut(load(k, v), load(k + kChunkWords, v), out + v * kLanes, kPiece);
  }
}

}  // namespace ow::gemm::OW_ISA
