// The rows of the table that cross floats. They read the same kept panels as the plain ones.
#pragma once

#include "kernels/gemm/crossed_rows.h"
#include "kernels/gemm/crossed_study.h"

namespace ow::gemm::OW_ISA {

// Scaled, and as float32.
template <class Panel>
void copy_panel(const char* panel, int depth, const CrossedWeights::Panel& found, float* copy) {
  const Words up[] = {found.up[0], found.up[1]};
  _Pragma("GCC unroll 4") for (int k = 0; k < depth; ++k) {
    OW_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v, copy += kLanes)
      (weights_at<Panel>(panel, k, v) * up[v]).store(copy);
  }
}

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
    if (++triple == crossing.triples) break;
    if (triple % kBlockTriples) continue;
    asm volatile("" : : "r"(totals) : "memory");  // or GCC would rather spill the sums
    each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
      (sum + Words::load(total(r, at))).store(total(r, at));
      sum = Words::zero();
    });
  }
  each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
    // The zero gives an empty column's sums the sign that they have otherwise.
    const Words down = Words::broadcast(plan[r].down) * found.down[at / kLanes];
    sum = pinned(mul_add(sum + Words::load(total(r, at)), down, Words::zero()));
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
  Tile part = tile;
  part.b.first += panel * tile.b.panel_bytes, part.ahead.first += panel * tile.ahead.panel_bytes;
  part.first_column += panel * kPanelColumns, part.columns = kPanelColumns;
  part.bias = part.earlier = nullptr, part.adds_residual = false;
  part.results = part.residual = {};
  part.out = sums, part.out_stride = kPanelColumns;
  kCrossedKernels.of_rows[crossed - 1](part, 0, b, plan, words_ahead);
  part.a += crossed * CrossedRow::words(tile.depth), part.out += crossed * kPanelColumns;
  plain.of_rows[rows - crossed - 1](part);

  part = tile;
  for (int i = 0; i < rows; ++i) {
    const int row = plan[i].row;
    part.out = tile.out + row * tile.out_stride;
    if (tile.earlier) part.earlier = tile.earlier + row * tile.earlier_stride;
    if (tile.adds_residual) part.residual.first = tile.residual.first + row * tile.residual.step;
    const float* own = sums + i * kPanelColumns;
    Words line[1][kPanelVectors] = {{Words::load(own), Words::load(own + kLanes)}};
    write_sums<PlainPanel<float>>(part, panel, line);
  }
}

template <class Panel>
[[gnu::noinline]] void crossed_rows(const Tile& tile, int rows) {
  const CrossedRow* const plan = CrossedRow::after(tile.a, rows, tile.depth);
  const Tiles& plain = kPanelTiles<Panel>;
  if (!plan[0].crossed) return plain.of_rows[rows - 1](tile);
  for (int64_t panel = 0; panel * kPanelColumns < tile.columns; ++panel) {
    const char* weights = tile.b.first + panel * tile.b.panel_bytes;
    const CrossedWeights::Panel& found = found_in<CrossedWeights>(tile, panel);
    fetch_next_findings<CrossedWeights>(tile, panel);
    if (found.needs_copy && std::exchange(tile.copy->of, weights) != weights)
      copy_panel<Panel>(weights, tile.depth, found, tile.copy->words);
    const float* b = found.needs_copy ? tile.copy->words : reinterpret_cast<const float*>(weights);
    if (plan[rows - 1].crossed) {
      kCrossedKernels.of_rows[rows - 1](tile, panel, b, plan, Panel::kParts);
    } else {
      multiply_mixed(tile, panel, b, rows, plain, Panel::kParts);
    }
  }
}

template <class Panel>
inline constexpr Tiles kCrossedTiles = []<int... Row>(std::integer_sequence<int, Row...>) {
  return Tiles{.most_rows = kCrossedRows,
               .of_rows = {[](const Tile& tile) { crossed_rows<Panel>(tile, Row + 1); }...},
               .copies = true};
}(std::make_integer_sequence<int, kCrossedRows>());

template <class Stored, class Panel>
inline constexpr Study kCrossedFloats{.least_columns = 256,
                                      .least_depth = 6 * kTripleWords,
                                      .bytes = findings_bytes<CrossedWeights>,
                                      .examine = study_floats<Panel>,
                                      .row_room = [](int words) { return words + kChunkWords; },
                                      .pack_rows = pack_crossed_rows<Stored>};

// For an A of that type.
template <class Stored, class Panel>
constexpr Method crossing(Method method) {
  method.needs = {Feature::spare_adders};
  method.kept.tiles = &kCrossedTiles<Panel>;
  method.study = &kCrossedFloats<Stored, Panel>;
  return method;
}

}  // namespace ow::gemm::OW_ISA
