// The tiles of the paired expansion for a block's last rows and columns. They give a whole tile's
// bits. Fewer rows take more columns, since with fewer sums each would wait for itself.
#pragma once

#include "kernels/distance/paired_tile.h"

namespace ow::OW_ISA::distance {

// The rows of A or of B that a tile has within the block.
template <class T>
struct TileSide {
  const T* panel;
  RowSizes<T> sizes;
  int count;
  int64_t out_step;
  int32_t place_step;
};

// The products of kRows rows of A with rows of B, in registers. Turned, A and B change places.
template <class T, int kRows, bool kTurned>
struct EdgeTile {
  using V = Vec<T>;
  static constexpr int kVectors = kPairedSums / kRows, kWidth = kVectors * V::lanes;
  static constexpr int kRowStep = kTurned ? kTileColumns<T> : V::lanes;  // between features
  static constexpr int kPointStep = kTurned ? V::lanes : kTileColumns<T>;
  static constexpr int kPanelVectors = kPointStep / V::lanes;

  const T* a;
  const T* panels[kVectors / kPanelVectors];  // those past the last repeat it
  int64_t at = 0;                             // in each
  V sums[kRows][kVectors] = {};

  OW_INLINE EdgeTile(const TileSide<T>& rows, const TileSide<T>& columns, int64_t features)
      : a(rows.panel) {
    OW_UNROLLED
    for (int p = 0; p < kVectors / kPanelVectors; ++p)
      panels[p] =
          columns.panel + at_most(p, (columns.count - 1) / kPointStep) * kPointStep * features;
  }

  OW_INLINE V own(int feature, int row) const {
    return in_order(load_splat(a + feature * kRowStep + row));
  }
  OW_INLINE V points(int feature, int vector) const {
    const T* first = panels[vector / kPanelVectors] + vector % kPanelVectors * V::lanes;
    return in_order(V::load(first + at + feature * kPointStep));
  }
  OW_INLINE void move_on(int features) {
    a += features * kRowStep, at = opaque(at + features * kPointStep);
  }

  OW_INLINE void add_pair() {
    OW_UNROLLED
    for (int v = 0; v < kVectors; v += 2) {
      const V first[] = {points(0, v), points(0, v + 1)},
              second[] = {points(1, v), points(1, v + 1)};
      OW_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const V own_first = own(0, r), own_second = own(1, r);
        OW_UNROLLED
        for (int i = 0; i < 2; ++i) {
          const V left = in_order(own_first + second[i]), right = in_order(own_second + first[i]);
          sums[r][v + i] = accumulate(left, right, sums[r][v + i]);
        }
      }
    }
  }
  OW_INLINE void add_single(int feature) {
    OW_UNROLLED
    for (int v = 0; v < kVectors; v += 2) {
      const V both[] = {points(feature, v), points(feature, v + 1)};
      OW_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const V x = own(feature, r);
        OW_UNROLLED
        for (int i = 0; i < 2; ++i) sums[r][v + i] = accumulate(x, both[i], sums[r][v + i]);
      }
    }
  }
  OW_INLINE void multiply(int64_t features) {
    const int64_t end_of_opening = at_most(features, kOpening<T>) * kPointStep;
    OW_NOT_UNROLLED
    while (at < end_of_opening) add_single(0), move_on(1);
    OW_NOT_UNROLLED
    while (at < (features & -4) * kPointStep) add_single(2), add_single(3), add_pair(), move_on(4);
    OW_NOT_UNROLLED
    while (at < features * kPointStep) add_single(0), move_on(1);
  }

  // Calls action(sum, row, column).
  template <class Action>
  OW_INLINE void each_sum(const Action& action) {
    OW_UNROLLED
    for (int i = 0; i < kPairedSums; ++i)
      action(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors * V::lanes);
  }
};

template <int kRows, bool kTurned, class T>
[[gnu::noinline]] int32_t* edge_tile(const DistanceBlock<T>& block, const TileSide<T>& rows,
                                     const TileSide<T>& columns, T* out, int32_t place,
                                     int32_t* doubtful) {
  using V = Vec<T>;
  constexpr int kWidth = EdgeTile<T, kRows, kTurned>::kWidth;
  T values[kRows * kWidth];
  EdgeTile<T, kRows, kTurned> tile(rows, columns, block.features);
  const auto keep_sums = [&]() OW_INLINE_LAMBDA {
    tile.each_sum([&](V sum, int r, int c)
                      OW_INLINE_LAMBDA { sum.store(values + r * kWidth + c); });
  };
  if (block.resume) {
    keep_sums();
    for (int r = 0; r < rows.count; ++r) {
      for (int c = 0; c < columns.count; ++c)
        values[r * kWidth + c] = out[r * rows.out_step + c * columns.out_step];
    }
  }
  tile.multiply(block.features);
  if (block.resume) {
    tile.each_sum([&](V& sum, int r, int c)
                      OW_INLINE_LAMBDA { sum = sum + V::load(values + r * kWidth + c); });
  }
  if (doubtful) {
    const int last = (columns.count - 1) & -V::lanes;
    Mask<T> sure = Mask<T>::first(V::lanes);
    tile.each_sum([&](V& sum, int r, int c) OW_INLINE_LAMBDA {
      const RowSizes<T> own = rows.sizes.from(r), others = columns.sizes.from(at_most(c, last));
      sum = mul_add(sum, V::broadcast(-2), load_splat(own.squares) + V::load(others.squares));
      sure = sure & less(load_splat(own.limits) + V::load(others.limits), sum);
    });
    keep_sums();
    uint64_t bits = sure.all() ? 0
                               : in_doubt<kRows>(values, rows.sizes.limits, columns.sizes.limits,
                                                 columns.count);
    for (; bits; bits &= bits - 1) {
      const int r = __builtin_ctzll(bits) / kWidth, c = __builtin_ctzll(bits) % kWidth;
      if (r < rows.count && c < columns.count)
        *doubtful++ = place + r * rows.place_step + c * columns.place_step;
    }
    if (block.finish != Finish::none) {
      tile.each_sum([&](V, int r, int c) OW_INLINE_LAMBDA {
        T* const own = values + r * kWidth + c;
        if (r < rows.count && c < columns.count) finished(V::load(own), block.finish).store(own);
      });
    }
  } else {
    keep_sums();
  }
  const int height = rows.count;
  const int64_t step = kTurned ? columns.out_step : rows.out_step;
  const auto write = [&](int width) OW_INLINE_LAMBDA {
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      if (r >= height) break;
      const T* const row = opaque(values + r * kWidth);
      for (int c = 0; kTurned && c < width; ++c) out[r + c * step] = row[c];
      for (int c = 0; !kTurned && c < width; c += V::lanes)
        V::load(row + c).store(out + r * step + c);
    }
  };
  // A constant width unrolls it.
  columns.count == kWidth ? write(kWidth) : write(columns.count);
  return doubtful;
}

}  // namespace ow::OW_ISA::distance
