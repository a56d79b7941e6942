// The crossed tile of floats on AVX-512, which has registers for all its rows.
#pragma once

#include "kernels/gemm/crossed_rows.h"
#include "kernels/gemm/crossed_triples.h"

namespace ow::gemm::OW_ISA {

static_assert(kStretchWords == kTripleWords && kWithinPair == kChunkWords);

// Of a tile's first rows, and that panel's scaled weights. A step of `ahead` is for that many
// words.
template <int Rows>
void multiply_crossed(const Tile& tile, int64_t panel, const float* b, const CrossedRow* plan,
                      int words_ahead) {
  const Crossing crossing(tile.depth);
  const CrossedWeights::Panel& found = found_in<CrossedWeights>(tile, panel);
  alignas(64) float totals[Rows * kPanelColumns];
  const auto total = [&](int r, int at)
                         OW_INLINE_LAMBDA { return totals + r * kPanelColumns + at; };
  Words sums[Rows][kPanelVectors];
  each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
    (Words::broadcast(-plan[r].products) - found.products[at / kLanes]).store(total(r, at));
    sum = Words::zero();
  });

  OW_NOT_UNROLLED
  for (int k = crossing.crossed(); k < crossing.depth; ++k) {
    add_word<Singles>(
        sums, tile.a + word_offset(k, Rows), kChunkWords,
        [&](int v) OW_INLINE_LAMBDA { return Words::load(b + k * kPanelColumns + v * kLanes); });
  }
  CrossedFetcher<Rows> fetcher(tile, panel, words_ahead);
  const float* a = tile.a;
  for (int triple = 0;; a += Rows * kTripleWords, b += kTripleWords * kPanelColumns) {
    fetch_rows<Rows, kPanelVectors>(tile, panel, triple);
    add_triple<Singles>(sums, a, fetcher, [&](int64_t word, int chunk, int v) OW_INLINE_LAMBDA {
      return Words::load(b + (word + chunk * kChunkWords) * kPanelColumns + v * kLanes);
    });
    if (++triple == crossing.stretches) break;
    if (triple % kBlockStretches) continue;
    asm volatile("" : : "r"(totals) : "memory");  // or GCC would rather spill the sums
    each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
      (sum + Words::load(total(r, at))).store(total(r, at));
      sum = Words::zero();
    });
  }
  each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
    sum = unscaled(sum + Words::load(total(r, at)), plan[r], found.down[at / kLanes]);
  });
  write_sums<PlainPanel<float>>(tile, panel, sums);
}

inline constexpr auto kCrossedKernels = []<int... Row>(std::integer_sequence<int, Row...>) {
  struct {
    decltype(&multiply_crossed<1>) of_rows[kCrossedRows];
  } kernels{{multiply_crossed<Row + 1>...}};
  return kernels;
}(std::make_integer_sequence<int, kCrossedRows>());

// Each kind of row as a tile of its own, whose sums then go to their places.
inline void multiply_mixed(const Tile& tile, int64_t panel, const float* b, int rows,
                           const Tiles& plain, int words_ahead) {
  const CrossedRow* const plan = CrossedRow::after(tile.a, rows, tile.depth);
  int crossed = 0;
  while (plan[crossed].crossed) ++crossed;
  alignas(64) float sums[kCrossedRows * kPanelColumns];
  Tile part = bare_panel(tile, panel, sums);
  kCrossedKernels.of_rows[crossed - 1](part, 0, b, plan, words_ahead);
  part.a += crossed * CrossedRow::words(tile.depth), part.out += crossed * kPanelColumns;
  plain.of_rows[rows - crossed - 1](part);

  write_rows(tile, panel, plan, rows, sums);
}

// One panel, whose weights as float32 and scaled are `b`.
OW_INLINE void multiply_planned(const Tile& tile, int64_t panel, const float* b, int rows,
                                const Tiles& plain, int words_ahead) {
  const CrossedRow* const plan = CrossedRow::after(tile.a, rows, tile.depth);
  if (!plan[rows - 1].crossed) return multiply_mixed(tile, panel, b, rows, plain, words_ahead);
  kCrossedKernels.of_rows[rows - 1](tile, panel, b, plan, words_ahead);
}

}  // namespace ow::gemm::OW_ISA
