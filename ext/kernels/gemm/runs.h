// The row of the table whose integer sums stay in 16 bits for a run of the depth.
#pragma once

#include "kernels/gemm/run_plan.h"

namespace ow::gemm::OW_ISA {

// The two ways to read the panels where a tile's codes are too large for runs.
struct SmallOffsetPanel : CodePanel<SmallCodes> {
  OW_INLINE static Words load(const char* row, int vector, int part) {
    return SmallCodes::less_128(CodePanel::load(row, vector, part));
  }
};

struct SplitCodePanel : CodePanel<ShortSums> {
  using Form = Codes;
  static constexpr int kParts = 2;

  OW_INLINE static Words load(const char* row, int vector, int part) {
    const Words bytes = CodePanel::load(row, vector, part);
    return part == 0 ? Codes::even_bytes(bytes) : Codes::odd_bytes(bytes);
  }
  OW_INLINE static Words first_sum(const Tile& tile, int rows, int row) {
    const RunPlan& plan = *RunRoom(tile.a, rows, tile.depth).plan;
    return from_bits<float>(Ints::broadcast(plan.rows[row].first_sum).bits());
  }
};

using RunPanel = CodePanel<ShortSums>;

// The registers hold the short sums, so those of 32 bits wait in memory, for a strip of panels.
inline constexpr int kTotalsStride = kStripPanels * kPanelColumns;

// With the rows' means, which the runs leave out.
template <int Rows>
OW_INLINE void start_totals(const Tile& tile, const RunRoom& room, int64_t first, int panels,
                            float* totals) {
  const RunPlan& plan = *room.plan;
  const int32_t* pass_sums = reinterpret_cast<const RunFacts*>(tile.findings)->column_sums +
                             tile.first_column + first * kPanelColumns;
  OW_NOT_UNROLLED
  for (int at = 0; at < panels * kPanelColumns; at += kLanes) {
    const Ints column_sums = Ints::load(pass_sums + at);
    OW_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      const auto [mean, first_sum] = plan.rows[r];
      const Ints total = Ints::broadcast(mean) * column_sums + Ints::broadcast(first_sum);
      from_bits<float>(total.bits()).store(totals + r * kTotalsStride + at);
    }
  }
}

// After the runs, which bring the weights into the cache.
OW_INLINE void add_spills(const Tile& tile, const RunRoom& room, int64_t first, int panels,
                          float* totals) {
  const int64_t panel_bytes = tile.b.panel_bytes;
  const char* b = tile.b.first + first * panel_bytes;
  for (const Spill *spill = room.spills, *end = spill + room.plan->spills; spill != end; ++spill) {
    const Words codes = splat(spill->codes);
    const char* row = b + int64_t{spill->word} * RunPanel::kRowBytes;
    float* total = totals + int64_t{spill->row} * kTotalsStride;
    OW_UNROLLED
    for (int p = 0; p < kStripPanels; ++p, row += panel_bytes) {
      if (p == panels) break;
      OW_UNROLLED
      for (int v = 0; v < kPanelVectors; ++v, total += kLanes)
        ShortSums::add_to(total, ShortSums::multiply(codes, RunPanel::load(row, v, 0)));
    }
  }
}

// By itself, so that its few pointers all stay in registers.
template <int Rows, int Panels>
[[gnu::noinline]] void add_runs(const Tile& tile, const RunRoom& room, int64_t panel, int64_t end,
                                float* totals) {
  constexpr int kVectors = Panels * kPanelVectors, kGroupStep = Rows * kGroupWords;
  const int64_t panel_bytes = tile.b.panel_bytes, ahead_panel_bytes = tile.ahead.panel_bytes;
  const Hops<Rows> hops(tile);
  const int64_t run_words = room.plan->groups * kGroupStep;
  const float* const last =
      room.codes + (tile.depth + kShortestRun - 1u) / kShortestRun * kGroupStep;
  for (; panel < end; panel += Panels, totals += Panels * kPanelColumns) {
    OW_UNROLLED
    for (int part = 0; part < Rows; ++part) fetch_rows<Rows, kVectors>(tile, panel, part);
    const char* b = tile.b.first + panel * panel_bytes;
    const char* ahead = tile.ahead.first + panel * ahead_panel_bytes;
    const float *a = room.codes, *start = room.starts;
    do {
      Words sums[Rows][kVectors];
      each_sum(sums, [&](Words& sum, int r, int) OW_INLINE_LAMBDA { sum = splat(start[r]); });
      start += Rows;
      const float* const stop = last - a < run_words ? last : a + run_words;
      do {
        OW_UNROLLED
        for (int word = 0; word < kGroupWords; ++word, b += RunPanel::kRowBytes) {
          add_products<ShortSums>(
              sums, [&](int r) OW_INLINE_LAMBDA { return splat(a[r * kGroupWords + word]); },
              [&](int v) OW_INLINE_LAMBDA {
                return RunPanel::load(b + v / kPanelVectors * panel_bytes, v % kPanelVectors, 0);
              });
          OW_UNROLLED
          for (int p = 0; p < Panels; ++p)
            read_ahead<RunPanel::kRowBytes>(ahead, p * ahead_panel_bytes);
          ahead += hops.after[word % 2];
        }
        a += kGroupStep;
        // Or GCC works out many addresses from each, and has no registers for them.
        asm("" : "+r"(a), "+r"(b), "+r"(ahead), "+r"(totals));
      } while (a != stop);
      each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
        ShortSums::add_to(totals + r * kTotalsStride + at, sum);
      });
    } while (a != last);
  }
}

template <int Rows>
void run_tile(const Tile& tile) {
  const RunRoom room(tile.a, Rows, tile.depth);
  if (room.plan->groups == 0) {
    return room.plan->small ? panel_tile<SmallOffsetPanel, Rows>(tile)
                            : panel_tile<SplitCodePanel, Rows>(tile);
  }
  const int all = (tile.columns + kPanelColumns - 1) / kPanelColumns;
  for (int first = 0; first < all; first += kStripPanels) {
    const int panels = at_most(all - first, kStripPanels);
    alignas(64) float totals[Rows * kTotalsStride];
    start_totals<Rows>(tile, room, first, panels, totals);
    over_panels<Rows>(panels, [&]<int Panels>(int from, int to) OW_INLINE_LAMBDA {
      add_runs<Rows, Panels>(tile, room, first + from, first + to, totals + from * kPanelColumns);
    });
    add_spills(tile, room, first, panels, totals);
    for (int panel = 0; panel < panels; ++panel) {
      Words sums[Rows][kPanelVectors];
      each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
        sum = Words::load(totals + r * kTotalsStride + panel * kPanelColumns + at);
      });
      if (tile.rows) subtract_row_zeros(tile, first + panel, sums);
      write_sums<RunPanel>(tile, first + panel, sums);
    }
  }
}

inline constexpr Tiles kRunTiles = []<int... Row>(std::integer_sequence<int, Row...>) {
  return Tiles{kTileRows, {run_tile<Row + 1>...}, nullptr, kHasSecondStream};
}(std::make_integer_sequence<int, kTileRows>());

inline constexpr Study kRuns{.least_columns = 128,
                             .least_depth = 128,
                             .bytes = RunFacts::bytes,
                             .examine = study_runs,
                             .row_room = [](int words) { return 2 * words + kChunkWords; },
                             .pack_rows = plan_rows};

inline constexpr Method kRunMethod = [] {
  Method method = integer_method<SmallCodes>({}, &kRunTiles);
  method.kept.pack = method.transient.pack = pack_weights<ShortSums, kWeightOffset>;
  method.depth_step = kShortestRun;
  method.pack_rows = nullptr, method.study = &kRuns, method.keeps_codes = false;
  return method;
}();

}  // namespace ow::gemm::OW_ISA
