// The row of the table that crosses integers.
#pragma once

#include "kernels/gemm/crossed_windows.h"

namespace ow::gemm::OW_ISA {

struct CrossedCodes : Codes {
  OW_INLINE static Words cross(Words a, Words b) {
    return pinned(same_bits<Words>(same_bits<Bytes>(a) + same_bits<Bytes>(b)));
  }
};

// From all that belongs to a row or to a column alone.
template <int Rows>
OW_INLINE void start_crossed(const Tile& tile, int64_t panel, const CodePlan& plan,
                             Words (&sums)[Rows][kPanelVectors]) {
  const CodeWindows::Panel& found = found_in<CodeWindows>(tile, panel);
  const bool one_zero = tile.rows && tile.rows_alike;
  Words shared[kPanelVectors];
  OW_UNROLLED
  for (int v = 0; v < kPanelVectors; ++v) {
    const Ints own = Ints::broadcast(plan.mean) * Ints::load(found.sums + v * kLanes) -
                     Ints::load(found.products + v * kLanes);
    shared[v] = from_bits<float>(own.bits());
    if (!one_zero) continue;
    shared[v] = less_zero(shared[v], tile.rows[0].zero,
                          tile.column_sums + panel * kPanelColumns + v * kLanes);
  }
  each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
    sum = Codes::add(shared[at / kLanes], same_bits<Words>(Ints::broadcast(plan.first_sums[r])));
  });
  if (tile.rows && !one_zero) subtract_row_zeros(tile, panel, sums);
}

template <int Rows>
OW_INLINE void cross_codes(const Tile& tile, int64_t panel, CodePlan& plan) {
  using Panel = CodePanel<Codes>;
  Words sums[Rows][kPanelVectors];
  start_crossed(tile, panel, plan, sums);
  fetch_next_findings<CodeWindows>(tile, panel);
  const char* const b = tile.b.first + panel * tile.b.panel_bytes;
  const auto weights = [&](int64_t word, int v) OW_INLINE_LAMBDA {
    return Panel::load(b + word * Panel::kRowBytes, v, 0);
  };
  const int64_t words = (tile.depth + Codes::kDepth - 1u) / Codes::kDepth;
  const int64_t crossed = tile.depth / unsigned{kTripleCodes} * kTripleWords;
  CrossedFetcher<Rows> fetcher(tile, panel, 1);
  for (int64_t first = 0, part = 0; first < crossed; first += kTripleWords) {
    for (int i = 0; i < 3; ++i) fetch_rows<Rows, kPanelVectors>(tile, panel, part++);
    add_triple<CrossedCodes>(sums, tile.a + first * Rows, fetcher,
                             [&](int64_t word, int chunk, int v) OW_INLINE_LAMBDA {
                               return weights(first + word + chunk * kChunkWords, v);
                             });
  }
  OW_NOT_UNROLLED
  for (int64_t word = crossed; word < words; ++word) {
    add_word<Codes>(sums, tile.a + word_offset(word, Rows), kChunkWords,
                    [&](int v) OW_INLINE_LAMBDA { return weights(word, v); });
    fetcher.word();
  }
  const int32_t* spill = plan.first_spill();
  OW_NOT_UNROLLED
  for (int left = plan.spills; left > 0; --left, spill += CodePlan::kSpillHead + Rows) {
    const float* codes = reinterpret_cast<const float*>(spill + CodePlan::kSpillHead);
    add_word<Codes>(sums, codes, 1, [&](int v) OW_INLINE_LAMBDA {
      return from_bits<float>(bits_of(weights(spill[0], v)) ^ static_cast<uint32_t>(spill[1]));
    });
  }
  write_sums<Panel>(tile, panel, sums);
}

template <int Rows>
void crossed_code_tile(const Tile& tile) {
  if constexpr (Rows > kShortTile) {
    if (CodePlan& plan = CodePlan::after(tile.a, Rows, tile.depth); plan.spills >= 0) {
      for (int64_t panel = 0; panel * kPanelColumns < tile.columns; ++panel)
        cross_codes<Rows>(tile, panel, plan);
      return;
    }
  }
  kPanelTiles<CodePanel<Codes>>.of_rows[Rows - 1](tile);
}

inline constexpr Tiles kCrossedCodeTiles = []<int... Row>(std::integer_sequence<int, Row...>) {
  return Tiles{kCrossedRows, {crossed_code_tile<Row + 1>...}};
}(std::make_integer_sequence<int, kCrossedRows>());

inline constexpr Study kCrossedCodes{
    .least_columns = 256,
    .least_depth = kTripleCodes,
    .bytes = findings_bytes<CodeWindows>,
    .examine = study_codes,
    .row_room = CodePlan::row_room,
    .revise_rows = [](int rows, int depth, const char* findings, float* packed) {
      CodeCrosser(rows, depth, findings, packed).run();
    }};

}  // namespace ow::gemm::OW_ISA
