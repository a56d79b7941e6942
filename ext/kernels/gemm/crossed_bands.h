// The crossed tile of floats on AVX2. Its registers hold only one band, which reads weights faster
// than the second-level cache delivers them. So all the bands take a block before any takes the
// next.
#pragma once

#include "kernels/gemm/crossed_rows.h"

namespace ow::gemm::OW_ISA {

using BandSums = Words[kBandRows][kPanelVectors];

// clang-format off
#define OW_A(row, word, to) "vbroadcastss 64*" #row "+4*(%c[first]+" #word ")(%[a]), %%ymm" #to "\n"
#define OW_B(word, left, right)                                    \
  "vmovups 64*(%c[first]+" #word ")(%[b]), %%ymm" #left "\n"       \
  "vmovups 64*(%c[first]+" #word ")+32(%[b]), %%ymm" #right "\n"
#define OW_CROSS(first, second, sum)                               \
  "vaddps %%ymm" #second ", %%ymm12, %%ymm14\n"                    \
  "vaddps %%ymm" #first ", %%ymm13, %%ymm15\n"                     \
  "vfmadd231ps %%ymm14, %%ymm15, %" #sum "\n"
#define OW_PAIR(row, left, right)                                  \
  OW_A(row, 0, 12) OW_A(row, 1, 13) OW_CROSS(8, 10, left) OW_CROSS(9, 11, right)
#define OW_PLAIN(row, word, left, right)                           \
  OW_A(row, word, 12)                                              \
  "vfmadd231ps %%ymm8, %%ymm12, %" #left "\n"                      \
  "vfmadd231ps %%ymm9, %%ymm12, %" #right "\n"
#define OW_WORD(word)                                              \
  OW_B(word, 8, 9) OW_PLAIN(0, word, 0, 1) OW_PLAIN(1, word, 2, 3) \
  OW_PLAIN(2, word, 4, 5) OW_PLAIN(3, word, 6, 7)

// Four words of a chunk: a pair, and then two plain ones. They need every register, and from
// intrinsics GCC makes code that loses 3% to moves between them.
template <int kFirst>
OW_INLINE void add_four_words(BandSums& sums, const float* a, const float* b) {
  static_assert(kBandRows == 4 && kPanelColumns == 16 && kChunkWords == 16 && kBetweenPairs == 4);
  asm volatile(OW_B(0, 8, 9) OW_B(1, 10, 11)
               OW_PAIR(0, 0, 1) OW_PAIR(1, 2, 3) OW_PAIR(2, 4, 5) OW_PAIR(3, 6, 7)
               OW_WORD(2) OW_WORD(3)
      : "+x"(sums[0][0].raw), "+x"(sums[0][1].raw), "+x"(sums[1][0].raw), "+x"(sums[1][1].raw),
        "+x"(sums[2][0].raw), "+x"(sums[2][1].raw), "+x"(sums[3][0].raw), "+x"(sums[3][1].raw)
      : [a] "r"(a), [b] "r"(b), [first] "i"(kFirst),
        "m"(*reinterpret_cast<const float(*)[kChunkWords * kBandRows]>(a)),
        "m"(*reinterpret_cast<const float(*)[kChunkWords * kPanelColumns]>(b))
      : "ymm8", "ymm9", "ymm10", "ymm11", "ymm12", "ymm13", "ymm14", "ymm15");
}
// clang-format on

#undef OW_A
#undef OW_B
#undef OW_CROSS
#undef OW_PAIR
#undef OW_PLAIN
#undef OW_WORD

OW_INLINE bool are_adjacent(const CrossedRow* plan, int rows) {
  return plan[rows - 1].row == plan->row + rows - 1;
}

// Those rows of the results and of the residual.
OW_INLINE void fetch_band(const Tile& tile, int64_t panel, const CrossedRow* plan, int rows) {
  const auto fetch = [&](const Walk& walk) OW_INLINE_LAMBDA {
    if (!walk.first) return;
    OW_NOT_UNROLLED
    for (int r = 0; r < rows; ++r)
      read_ahead(walk.first + panel * walk.panel_bytes, plan[r].row * walk.step);
  };
  fetch(tile.results), fetch(tile.residual);
}

// Of a tile's first rows. A last band with fewer rows reads on into the scratch, and drops those
// sums. With each chunk, that many lines cover `ahead_bytes` of the tile's `ahead`.
template <int kFetches>
[[gnu::noinline]] void multiply_bands(const Tile& tile, int64_t panel, const float* weights,
                                      const CrossedRow* plan, int rows, int64_t ahead_bytes) {
  const Crossing crossing(tile.depth);
  const CrossedWeights::Panel& found = found_in<CrossedWeights>(tile, panel);
  const int rest = crossing.depth - crossing.crossed();
  const float* a = tile.a;
  const char* ahead = tile.ahead.first + panel * tile.ahead.panel_bytes;
  // Few rows wait for memory, which is faster in two streams.
  const int64_t ahead_step = kFetches > 1 ? (ahead_bytes + 1) / 2 : ahead_bytes;
  const int64_t second =
      ahead_step * (crossing.crossed() / kChunkWords) * ((rows + kBandRows - 1) / kBandRows);
  BandSums all_totals[kCrossedRows / kBandRows];

  const auto take_block = [&]<bool kFirst, bool kLast>(int64_t start) OW_INLINE_LAMBDA {
    const float* const end =
        weights + (kLast ? crossing.crossed() : start + kBlockWords) * kPanelColumns;
    const CrossedRow* own = plan;
    BandSums* totals = all_totals;
    for (int left = rows; left > 0; left -= kBandRows, own += kBandRows, ++totals) {
      const int64_t height = at_most(left, kBandRows);
      const float* b = weights + start * kPanelColumns;
      BandSums sums = {};
      if (kLast) fetch_band(tile, panel, own, height);
      OW_NOT_UNROLLED
      for (int k = 0; kFirst && k < rest; ++k) {
        const float* last_turn =
            tile.a + crossing.crossed() * rows + (rows - left) * CrossedRow::words(rest);
        add_word<Singles>(
            sums, last_turn + word_offset(k, height), kChunkWords, [&](int v) OW_INLINE_LAMBDA {
              return Words::load(b + (crossing.crossed() + k) * kPanelColumns + v * kLanes);
            });
      }
      OW_NOT_UNROLLED
      do {
        add_four_words<0>(sums, a, b);
        if (kFetches > 2) read_ahead(ahead, 64);
        add_four_words<4>(sums, a, b);
        read_ahead(ahead, 0);
        add_four_words<8>(sums, a, b);
        if (kFetches > 2) read_ahead(ahead, second + 64);
        add_four_words<12>(sums, a, b);
        if (kFetches > 1) read_ahead(ahead, second);
        a += height * kChunkWords, b += kChunkWords * kPanelColumns, ahead += ahead_step;
      } while (b != end);
      each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
        const int v = at / kLanes;
        sum = kFirst ? sum - (Words::broadcast(own[r].products) + found.products[v])
                     : sum + (*totals)[r][v];
        if (kLast) {
          sum = unscaled(sum, own[r], found.down[v]);
        } else {
          (*totals)[r][v] = sum;
        }
      });
      if (!kLast) continue;
      if (height == kBandRows && are_adjacent(own, height)) [[likely]] {
        write_sums<PlainPanel<float>>(from_row(tile, own->row), panel, sums);
      } else {
        each_sum(sums, [&](Words& sum, int r, int at)
                           OW_INLINE_LAMBDA { (*totals)[r][at / kLanes] = sum; });
        write_rows(tile, panel, own, height, reinterpret_cast<const float*>(totals));
      }
    }
  };
  // The study admits no pass of a single block.
  take_block.template operator()<true, false>(0);
  int64_t start = kBlockWords;
  for (; start + kBlockWords < crossing.crossed(); start += kBlockWords)
    take_block.template operator()<false, false>(start);
  take_block.template operator()<false, true>(start);
}

// The rows of the plan from `first` on.
inline void multiply_plain_bands(const Tile& tile, int64_t panel, const CrossedRow* plan, int first,
                                 int rows, const Tiles& plain) {
  alignas(64) float sums[kTileRows * kPanelColumns];
  const int64_t column = panel * kPanelColumns;
  Tile aside = bare_panel(tile, panel, sums), in_place = aside;
  if (tile.bias) in_place.bias = tile.bias + column;
  in_place.out_stride = tile.out_stride, in_place.adds_residual = tile.adds_residual;
  for (int height; first < rows; first += height) {
    height = next_plain_band(rows - first);
    fetch_band(tile, panel, plan + first, height);
    const bool adjacent = are_adjacent(plan + first, height);
    Tile& part = adjacent ? in_place : aside;
    part.a = tile.a + first * CrossedRow::words(tile.depth);
    if (first > 0) part.ahead.step = 0;
    if (adjacent) {
      const Tile own = from_row(tile, plan[first].row);
      part.out = own.out + column;
      if (own.earlier) part.earlier = own.earlier + column;
      if (own.adds_residual)
        part.residual = {own.residual.first + column * sizeof(float), own.residual.step, 0};
    }
    plain.of_rows[height - 1](part);
    if (!adjacent) write_rows(tile, panel, plan + first, height, sums);
  }
}

// One panel, whose weights as float32 and scaled are `b`. A step of `ahead` is for that many words.
inline void multiply_planned(const Tile& tile, int64_t panel, const float* b, int rows,
                             const Tiles& plain, int words_ahead) {
  const CrossedRow* const plan = CrossedRow::after(tile.a, rows, tile.depth);
  int crossed = rows;
  while (crossed > 0 && !plan[crossed - 1].crossed) --crossed;
  if (crossed > 0) {
    const int sharers = words_ahead * ((crossed + kBandRows - 1) / kBandRows);
    const int step = (int(tile.ahead.step) * kChunkWords + sharers - 1) / sharers;
    const auto multiply = step <= 64    ? multiply_bands<1>
                          : step <= 128 ? multiply_bands<2>
                                        : multiply_bands<4>;
    multiply(tile, panel, b, plan, crossed, step);
  }
  if (crossed < rows) multiply_plain_bands(tile, panel, plan, crossed, rows, plain);
}

}  // namespace ow::gemm::OW_ISA
