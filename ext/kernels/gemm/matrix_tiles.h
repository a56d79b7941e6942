// Tiles of up to 32 rows on AMX. A chunk of packed A, and 16 rows of a panel, are its operands as
// they lie. Rows beyond the tile's own are multiplied too, and their sums left unread.
#pragma once

#include <new>
#include <utility>

#include "kernels/gemm/matrix_results.h"
#include "simd/matrix.h"

namespace ow::gemm::OW_ISA {

static_assert(kChunkWords == matrix::kSide && kMostTileRows == 2 * matrix::kSide);
inline constexpr int kChunkBytes = kChunkWords * kPanelColumns * sizeof(float);  // of a panel

// One product for each chunk.
template <class Form, bool kIntegers>
struct MatrixForm : Form {
  static constexpr bool kCodes = kIntegers, kNarrows = !kIntegers;
  static constexpr int kPieces = 1, kPauses = 1;
  static constexpr float kScale = 1;

  template <bool kTall>
  OW_INLINE static void add_chunk(const float* a, int, const char* b, const auto& pause) {
    matrix::Sums<kTall, kCodes>::template add<true, true, true>(a, kChunkWords, b);
    pause();
  }
};

// A panel's last few rows, and then zeros.
[[gnu::noinline]] inline void pad_chunk(const char* b, int words, char* chunk) {
  const int bytes = words * (kChunkBytes / kChunkWords);
  __builtin_memcpy(chunk, b, bytes);
  __builtin_memset(chunk + bytes, 0, kChunkBytes - bytes);
}

// The processor looks only about a hundred instructions ahead, so what the vector units do must
// come in small portions between the matrix unit's products.
template <class Form, bool kTall>
void multiply_matrices(const Tile& tile, int rows) {
  using Sums = matrix::Sums<kTall>;
  MatrixWork& work = *tile.matrix;
  static_assert(sizeof(Results<Form>) <= sizeof work.pending);
  auto& results = work.resumes ? *std::launder(reinterpret_cast<Results<Form>*>(work.pending))
                               : *new (work.pending) Results<Form>;
  const int words = (tile.depth + Form::kDepth - 1) / Form::kDepth;
  const int chunks = (words + kChunkWords - 1) / kChunkWords;
  // Only the panels of pieces are padded to whole chunks.
  const int ragged = Form::kPieces == 1 ? words % kChunkWords : 0;
  const int pauses = chunks ? Form::kPauses * chunks : 1;
  const int rows_per_pause = (kMostTileRows + pauses - 1) / pauses;
  const int cuts_per_pause = (work.cuts + pauses - 1) / pauses;
  const int last_cut = work.first_cut + work.cuts;
  int cut = work.first_cut;
  // Rows of B that lie far apart take two lines each, and others are one run of lines.
  const bool apart = tile.ahead.step > 4 * 64;
  const int64_t fetched = kChunkWords * tile.ahead.step / Form::kPauses;
  const int64_t stride = apart ? tile.ahead.step : 2 * 64;

  for (int64_t panel = 0; panel * kPanelColumns < tile.columns; ++panel) {
    const float* a = tile.a;
    const char* b = tile.b.first + panel * tile.b.panel_bytes;
    const char* ahead = tile.ahead.first + panel * tile.ahead.panel_bytes;
    int64_t due = 0;
    const auto pause = [&]() OW_INLINE_LAMBDA {
      for (due += fetched; due > 0; due -= stride, ahead += stride)
        read_far_ahead(ahead, 0), read_far_ahead(ahead, 64);
      results.write(rows_per_pause);
      if (Form::kPieces > 1 && cut < last_cut) {
        const int first = cut;
        work.cut.run(work.cut, first, cut = at_most(cut + cuts_per_pause, last_cut));
      }
    };
    Sums::start();
    for (int left = chunks - (ragged > 0); left > 0; --left) {
      Form::template add_chunk<kTall>(a, rows, b, pause);
      a += Form::kPieces * rows * kChunkWords, b += Form::kPieces * kChunkBytes;
    }
    if (ragged) {
      alignas(64) char padded[kChunkBytes];
      pad_chunk(b, ragged, padded);
      Form::template add_chunk<kTall>(a, rows, padded, [] {});
    }
    Sums::finish(results.room_for(tile, rows, panel));
  }
  if (!work.defers) results.finish();
}

template <class Form, int Rows>
void matrix_tile(const Tile& tile) {
  multiply_matrices<Form, (Rows > matrix::kSide)>(tile, Rows);
}

inline constexpr MatrixUnit kMatrixUnit{matrix::claim, matrix::release};

template <class Form>
inline constexpr Tiles kMatrixTiles = []<int... Row>(std::integer_sequence<int, Row...>) {
  return Tiles{kMostTileRows, {matrix_tile<Form, Row + 1>...}, &kMatrixUnit};
}(std::make_integer_sequence<int, kMostTileRows>());

}  // namespace ow::gemm::OW_ISA
