// Packs the floats of A to be crossed: those rows that pass the proof first, and scaled.
#pragma once

#include "kernels/gemm/crossed_proof.h"
#include "kernels/gemm/pack.h"

namespace ow::gemm::OW_ISA {

// One for each packed row, after them all.
struct CrossedRow {
  float products;  // the sum of a0 a1
  float down;      // undoes its scale
  int32_t row;     // of the tile
  int32_t crossed;

  OW_INLINE static int words(int depth) {
    return (depth + kChunkWords - 1) / kChunkWords * kChunkWords;
  }
  OW_INLINE static CrossedRow* after(const float* packed, int rows, int depth) {
    return reinterpret_cast<CrossedRow*>(const_cast<float*>(packed) + rows * words(depth));
  }
};

// The zero gives an empty column's sums the sign that they have otherwise.
OW_INLINE Words unscaled(Words sum, const CrossedRow& row, Words columns_down) {
  return pinned(mul_add(sum, Words::broadcast(row.down) * columns_down, Words::zero()));
}

OW_INLINE Tile from_row(Tile tile, int row) {
  tile.out += row * tile.out_stride;
  if (tile.earlier) tile.earlier += row * tile.earlier_stride;
  if (tile.adds_residual) tile.residual.first += row * tile.residual.step;
  return tile;
}

// That panel as a tile of its own, which only multiplies, into rows of kPanelColumns sums.
OW_INLINE Tile bare_panel(Tile tile, int64_t panel, float* sums) {
  tile.b.first += panel * tile.b.panel_bytes, tile.ahead.first += panel * tile.ahead.panel_bytes;
  tile.first_column += panel * kPanelColumns, tile.columns = kPanelColumns;
  tile.bias = tile.earlier = nullptr, tile.adds_residual = false;
  tile.results = tile.residual = {};
  tile.out = sums, tile.out_stride = kPanelColumns;
  return tile;
}

// For rows of sums that the plan has taken out of their order.
[[gnu::noinline]] inline void write_rows(const Tile& tile, int64_t panel, const CrossedRow* plan,
                                         int rows, const float* sums) {
  for (int i = 0; i < rows; ++i, sums += kPanelColumns) {
    Words line[1][kPanelVectors] = {{Words::load(sums), Words::load(sums + kLanes)}};
    write_sums<PlainPanel<float>>(from_row(tile, plan[i].row), panel, line);
  }
}

// Rows are packed in bands, each as a tile of its own. Crossed ones fill one band after the other.
inline constexpr int kBandRows = kLanes == 16 ? kCrossedRows : 4;

// Where there are several, they take turns block by block, and then with the words of no stretch.
// That is the order in which they are read, and the hardware prefetches such a stream best.
OW_INLINE int end_of_turn(const Crossing& crossing, int start) {
  if (kBandRows == kCrossedRows || start == crossing.crossed()) return crossing.depth;
  return at_most(start + kBlockWords, crossing.crossed());
}

// Plain ones are shared evenly between as few as will hold them.
OW_INLINE int next_plain_band(int rows_left) {
  const int bands = (rows_left + kTileRows - 1) / kTileRows;
  return (rows_left + bands - 1) / bands;
}

struct Stretch {
  Words sizes;  // parts of the sum of all its words' sizes
  Words first, second;
};

#ifdef OW_TARGET_AVX2
OW_INLINE int pair_in(int lane) { return lane % 4 * 2 + lane / 4; }

template <class Stored>
OW_INLINE Stretch load_stretch(const Stored* p) {
  const Words x[] = {load_wide(p), load_wide(p + 8), load_wide(p + 16), load_wide(p + 24)};
  const __m256 early = _mm256_shuffle_ps(x[0].raw, x[1].raw, 0x44);
  const __m256 late = _mm256_shuffle_ps(x[2].raw, x[3].raw, 0x44);
  return {(abs(x[0]) + abs(x[1])) + (abs(x[2]) + abs(x[3])),
          {_mm256_shuffle_ps(early, late, 0x88)},
          {_mm256_shuffle_ps(early, late, 0xdd)}};
}
#else
OW_INLINE int pair_in(int lane) { return lane; }

template <class Stored>
OW_INLINE Stretch load_stretch(const Stored* p) {
  const Words first = load_wide(p), second = load_wide(p + kLanes);
  return {abs(first) + abs(second) + abs(load_wide(p + 2 * kLanes)), first, second};
}
#endif

// Lane r is of row r.
struct RowSums {
  Words sizes, own, products;
};

template <class Stored>
OW_INLINE RowSums sum_rows(const Stored* first, int64_t stride, int rows,
                           const Crossing& crossing) {
  const int64_t ahead = rows_ahead(crossing.depth * sizeof(Stored), stride * sizeof(Stored));
  Words roundings[kBlockStretches];
  for (int i = 0; i < kBlockStretches; ++i) {
    float each[kLanes];
    for (int lane = 0; lane < kLanes; ++lane) each[lane] = crossing.roundings(i, pair_in(lane));
    roundings[i] = Words::load(each);
  }
  Words sizes[kLanes] = {}, own[kLanes] = {}, products[kLanes] = {};
  for (int r = 0; r < rows; ++r) {
    const Stored* p = first + r * stride;
    Words size = Words::zero(), weighted = size, product = size;
    for (int i = 0; i < crossing.stretches; ++i, p += kStretchWords) {
      read_ahead<kStretchWords * sizeof(Stored)>(p, ahead);
      const Stretch x = load_stretch(p);
      size = size + x.sizes;
      weighted = mul_add(abs(x.first) * abs(x.second), roundings[i % kBlockStretches], weighted);
      product = mul_add(x.first, x.second, product);
    }
    for (int left = crossing.depth - crossing.crossed(); left > 0; left -= kLanes, p += kLanes)
      size = size + abs(load_up_to(p, left));
    sizes[r] = size, own[r] = weighted, products[r] = product;
  }
  return {sum_each<Singles>(sizes), sum_each<Singles>(own), sum_each<Singles>(products)};
}

// Into a band of that many rows. Returns parts of the sum of the scaled sizes, each up to the cap.
template <class Stored>
OW_INLINE Words pack_scaled(const Stored* p, int depth, float scale, float cap, int rows,
                            float* out) {
  Words sums[2] = {};
  const auto pack = [&](unsigned at, int n, Words& sum) OW_INLINE_LAMBDA {
    const Words scaled = load_up_to(p + at, n) * Words::broadcast(scale);
    scaled.store(out + at / kChunkWords * kChunkWords * rows + at % kChunkWords);
    sum = sum + lesser(abs(scaled), Words::broadcast(cap));
  };
  int at = 0;
  for (; at + 2 * kLanes <= depth; at += 2 * kLanes)
    pack(at, kLanes, sums[0]), pack(at + kLanes, kLanes, sums[1]);
  for (; at < depth; at += kLanes) pack(at, depth - at, sums[0]);
  return sums[0] + sums[1];
}

template <class Stored>
void pack_crossed_rows(const Operand& a, int rows, int depth, const char* findings, float* packed) {
  constexpr int kRoom = (kCrossedRows + kLanes - 1) / kLanes * kLanes;
  const Crossing crossing(depth);
  const CrossedWeights& weights = *reinterpret_cast<const CrossedWeights*>(findings);
  const int words = CrossedRow::words(depth);
  const auto source = [&](int row) OW_INLINE_LAMBDA {
    return static_cast<const Stored*>(a.data) + row * a.line_stride;
  };
  float ups[kRoom], downs[kRoom], caps[kRoom], products[kRoom];
  const auto pack_crossed = [&](int row, int place, int places) OW_INLINE_LAMBDA {
    const int band = place / kBandRows * kBandRows, height = at_most(places - band, kBandRows);
    Words capped = Words::zero();
    for (int start = 0, count; start < depth; start += count) {
      count = end_of_turn(crossing, start) - start;
      float* const turn = packed + start * places + band * CrossedRow::words(count);
      capped = capped + pack_scaled(source(row) + start, count, ups[row], caps[row], height,
                                    turn + (place - band) * kChunkWords);
    }
    return capped;
  };

  // In the hope that all will pass.
  uint32_t proven[kRoom / kLanes];
  int crossed = 0;
  for (int first = 0; first < rows; first += kLanes) {
    const int count = at_most(rows - first, kLanes);
    const RowSums sums = sum_rows(source(first), a.line_stride, count, crossing);
    const Words one = Words::broadcast(1), mean = sums.sizes / Words::broadcast(depth);
    const Mask<float> moderate = is_moderate(mean);
    const Words down = select(moderate, excess_over(weights.size, mean), one), up = one / down;
    const Words cap = mean * up * Words::broadcast(kRowCap);
    up.store(ups + first), down.store(downs + first), cap.store(caps + first);
    (sums.products * up * up).store(products + first);
    Words capped[kLanes] = {};
    for (int r = 0; r < count; ++r) capped[r] = pack_crossed(first + r, first + r, rows);
    const Mask<float> admitted =
        weights.worst.admits(crossing, sums.own * up * up, cap, sum_each<Singles>(capped));
    proven[first / kLanes] = (moderate & admitted).bits();
    crossed += __builtin_popcount(proven[first / kLanes]);
  }

  CrossedRow* const plan = CrossedRow::after(packed, rows, depth);
  for (int r = 0, taken = 0, left = crossed; r < rows; ++r) {
    if (proven[r / kLanes] >> r % kLanes & 1) {
      if (crossed < rows) pack_crossed(r, taken, crossed);
      plan[taken++] = {products[r], downs[r], r, true};
    } else {
      plan[left++] = {0, 1, r, false};
    }
  }
  for (int band = crossed, height; band < rows; band += height) {
    height = next_plain_band(rows - band);
    for (int r = 0; r < height; ++r) {
      pack_scaled(source(plan[band + r].row), depth, 1, 0, height,
                  packed + band * words + r * kChunkWords);
    }
  }
}

}  // namespace ow::gemm::OW_ISA
