// The rows of the table that cross floats. They read the same kept panels as the plain ones.
#pragma once

#include "kernels/gemm/crossed_study.h"
#ifdef OW_TARGET_AVX2
#include "kernels/gemm/crossed_bands.h"
#else
#include "kernels/gemm/crossed_tall.h"
#endif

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

template <class Panel>
void crossed_rows(const Tile& tile, int rows) {
  const CrossedRow* const plan = CrossedRow::after(tile.a, rows, tile.depth);
  const Tiles& plain = kPanelTiles<Panel>;
  if (!plan[0].crossed && rows <= kTileRows) return plain.of_rows[rows - 1](tile);
  for (int64_t panel = 0; panel * kPanelColumns < tile.columns; ++panel) {
    const char* weights = tile.b.first + panel * tile.b.panel_bytes;
    const CrossedWeights::Panel& found = found_in<CrossedWeights>(tile, panel);
    fetch_next_findings<CrossedWeights>(tile, panel);
    if (found.needs_copy && plan[0].crossed && std::exchange(tile.copy->of, weights) != weights)
      copy_panel<Panel>(weights, tile.depth, found, tile.copy->words);
    const float* b = found.needs_copy ? tile.copy->words : reinterpret_cast<const float*>(weights);
    multiply_planned(tile, panel, b, rows, plain, Panel::kParts);
  }
}

template <class Panel>
inline constexpr Tiles kCrossedTiles{.most_rows = kCrossedRows,
                                     .of_rows = {},
                                     .copies = true,
                                     .band_rows = kBandRows < kCrossedRows ? kBandRows : 0,
                                     .of_any_height = crossed_rows<Panel>};

template <class Stored, class Panel>
inline constexpr Study kCrossedFloats{.least_columns = 256,
                                      .least_depth = 288,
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
