// The tiles of the paired expansion for a block's last rows and columns. They give a whole tile's
// bits. Fewer rows take more columns, since with fewer sums each would wait for itself.
#pragma once

#include "kernels/distance/paired_tile.h"

namespace ow::OW_ISA::distance {

template <int kRows, bool kTurned, class T>
[[gnu::noinline]] int32_t* edge_tile(const DistanceBlock<T>& block, const TileSide<T>& rows,
                                     const TileSide<T>& columns, T* out, int32_t place,
                                     int32_t* doubtful) {
  using V = Vec<T>;
  constexpr int kVectors = kPairedSums / kRows, kWidth = kVectors * V::lanes;
  T values[kRows * kWidth];
  PairedTile<T, kRows, kVectors, kTurned> tile(rows.panel, columns.panel, columns.count,
                                               block.features);
  if (block.resume) {
    tile.keep(values);
    for (int r = 0; r < rows.count; ++r) {
      for (int c = 0; c < columns.count; ++c)
        values[r * kWidth + c] = out[r * rows.out_step + c * columns.out_step];
    }
  }
  tile.add_singles_up_to(at_most(block.features, kOpening<T>));
  tile.add_groups_up_to(block.features);
  tile.add_singles_up_to(block.features);
  if (block.resume) {
    tile.each_sum([&](V& sum, int r, int c)
                      OW_INLINE_LAMBDA { sum = sum + V::load(values + r * kWidth + c); });
  }
  if (doubtful) {
    const bool sure = tile.to_distances(rows.sizes, columns.sizes, columns.count);
    tile.keep(values);
    if (!sure) doubtful = list_doubts<kRows, kWidth>(values, rows, columns, place, doubtful);
    if (block.finish != Finish::none) {
      tile.each_sum([&](V, int r, int c) OW_INLINE_LAMBDA {
        T* const own = values + r * kWidth + c;
        if (r < rows.count && c < columns.count) finished(V::load(own), block.finish).store(own);
      });
    }
  } else {
    tile.keep(values);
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
