// What all the kernels share that make a CPU's spare adders do some of the multiplying.
//
// Winograd (1968): a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1. The last two terms belong to
// a row or a column alone. Two additions and a multiply-add then do the work of two multiply-adds.
// Only some words of the depth are crossed like that, so that the adders are no bottleneck.
#pragma once

#include "kernels/gemm/tiles.h"

namespace ow::gemm::OW_ISA {

inline constexpr int kCrossedRows = kLanes == 16 ? 10 : 128;  // of a tile

// A pass's findings are a Head, and then a Head::Panel for each panel.
template <class Head>
int64_t findings_bytes(int64_t columns, int) {
  const int64_t panels = (columns + kPanelColumns - 1) / kPanelColumns;
  return sizeof(Head) + panels * sizeof(typename Head::Panel);
}
template <class Head>
OW_INLINE const typename Head::Panel& found_in(const Tile& tile, int64_t panel) {
  const auto* panels = reinterpret_cast<const typename Head::Panel*>(tile.findings + sizeof(Head));
  return panels[tile.first_column / kPanelColumns + panel];
}

// A model's other weights have pushed them out of the cache.
template <class Head>
OW_INLINE void fetch_next_findings(const Tile& tile, int64_t panel) {
  constexpr int kBytes = sizeof(typename Head::Panel);
  read_ahead<kBytes>(&found_in<Head>(tile, panel), kBytes);
}

// One word, plainly.
template <class Form, int Rows, class B>
OW_INLINE void add_word(Words (&sums)[Rows][kPanelVectors], const float* a, int row_step,
                        const B& b) {
  add_products<Form>(sums, [&](int r) OW_INLINE_LAMBDA { return splat(a[r * row_step]); }, b);
}

// Lane r is the sum of the lanes of parts[r]. Spoils them.
template <class Form>
OW_INLINE Words sum_each(Words (&parts)[kLanes]) {
  return fold_each(parts, [](Words x, Words y) OW_INLINE_LAMBDA { return Form::add(x, y); });
}

}  // namespace ow::gemm::OW_ISA
