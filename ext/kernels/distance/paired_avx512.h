// The whole tiles of the paired expansion on AVX-512, where the registers leave a compiler room.
#pragma once

#include "kernels/distance/paired_tile.h"

namespace ow::OW_ISA::distance {

template <class T>
inline constexpr int kWholeColumnStep = Vec<T>::lanes;

// The last tile's squared distances. A burst of square roots would stall the next tile, so that one
// takes a root after each of its first groups of features.
template <class T>
struct WaitingRoots {
  using V = Vec<T>;
  alignas(kCacheLine) T values[kPairedSums * V::lanes];
  int64_t places[kPairedSums];  // of each vector, within a tile
  T* out = nullptr;             // null if none wait

  explicit WaitingRoots(int64_t stride) {
    for (int i = 0; i < kPairedSums; ++i)
      places[i] = i / kTileVectors * stride + i % kTileVectors * V::lanes;
  }
  OW_INLINE void take(T* tile, int i) const {
    sqrt(V::load(values + i * V::lanes)).store(tile + places[i]);
  }
  OW_INLINE void take_from(int first) const {
    for (int i = first; out && i < kPairedSums; ++i) take(out, i);
  }
};

// The tiles of that many rows against the first kVectors of one panel.
template <bool kLast, Finish kFinish, int kVectors, class T>
[[gnu::noinline]] int32_t* down_panel(const DistanceBlock<T>& block, int64_t rows, int64_t column,
                                      RowSizes<T> a_sizes, RowSizes<T> b_sizes,
                                      WaitingRoots<T>& roots, int32_t* doubtful) {
  using V = Vec<T>;
  constexpr int kWidth = kTileColumns<T>;
  constexpr bool kWaits = kFinish == Finish::root && kVectors == kTileVectors;
  const int64_t features = block.features, stride = block.out_stride;
  const int early = at_most(features / 4, kPairedSums);
  const T* const panel = block.b.data + column * features;
  T* out = block.out + column;
  for (int64_t row = 0; row < rows; row += kPairedRows, out += kPairedRows * stride) {
    PairedTile<T, kPairedRows, kVectors, false> tile(
        block.a.data + place_in_panels(row, features, V::lanes), panel, kWidth, features);
    T* const waiting = roots.out;
    OW_NOT_UNROLLED
    for (int i = 0; i < early; ++i) {
      read_ahead(out + roots.places[i], kPairedRows * stride * sizeof(T));  // the next tile's
      tile.add_group();
      if (kWaits && waiting) roots.take(waiting, i);
    }
    tile.add_groups_up_to(features);
    tile.add_singles_up_to(features);
    if (kWaits) roots.take_from(early);

    if (block.resume) {
      tile.each_sum([&](V& sum, int r, int c)
                        OW_INLINE_LAMBDA { sum = sum + V::load(out + r * stride + c); });
    }
    if constexpr (kLast) {
      const RowSizes<T> own = a_sizes.from(row);
      const bool sure = tile.to_distances(own, b_sizes, kWidth);
      alignas(kCacheLine) T room[kWaits ? 1 : kPairedRows * kWidth];
      T* const values = kWaits ? roots.values : room;
      if (kWaits || !sure) tile.keep(values);
      if (!sure) [[unlikely]]
        doubtful = list_whole_doubts<kVectors * V::lanes>(values, own, b_sizes,
                                                          place_of(row, column), doubtful);
    }
    if constexpr (kWaits) {
      roots.out = out;
    } else {
      tile.each_sum([&](V sum, int r, int c)
                        OW_INLINE_LAMBDA { finished(sum, kFinish).store(out + r * stride + c); });
    }
  }
  return doubtful;
}

template <bool kLast, Finish kFinish, class T>
int32_t* whole_tiles(const DistanceBlock<T>& block, int64_t rows, int64_t columns,
                     RowSizes<T> a_sizes, RowSizes<T> b_sizes, int32_t* doubtful) {
  constexpr decltype(&down_panel<kLast, kFinish, 1, T>) kOfVectors[kTileVectors] = {
      down_panel<kLast, kFinish, 1, T>, down_panel<kLast, kFinish, 2, T>,
      down_panel<kLast, kFinish, 3, T>, down_panel<kLast, kFinish, 4, T>};
  WaitingRoots<T> roots(block.out_stride);
  for (int64_t column = 0; column < columns; column += kTileColumns<T>) {
    const int vectors = at_most((columns - column) / Vec<T>::lanes, kTileVectors);
    doubtful = kOfVectors[vectors - 1](block, rows, column, a_sizes, b_sizes.from(column), roots,
                                       doubtful);
  }
  roots.take_from(0);
  return doubtful;
}

template <bool kLast, Finish kFinish, class T>
auto whole_tiles_for(const DistanceBlock<T>&) {
  return &whole_tiles<kLast, kFinish, T>;
}

}  // namespace ow::OW_ISA::distance
