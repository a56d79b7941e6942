// The expansion with two features in one multiply-add. See nodes/distance/paired_expansion.cpp.
// A panel of B stays in the first-level cache while A streams past it, in panels of one vector's
// width, so that a tile uses most of each line that it waits for.
#pragma once

#include "kernels/distance/paired_edges.h"
#ifdef OW_TARGET_AVX2
#include "kernels/distance/paired_avx2.h"
#else
#include "kernels/distance/paired_avx512.h"
#endif

namespace ow::OW_ISA::distance {

template <class T>
int32_t* paired(const DistanceBlock<T>& block, RowSizes<T> a_sizes, RowSizes<T> b_sizes,
                int32_t* doubtful) {
  constexpr int kWidth = kTileColumns<T>;
  const auto whole = !doubtful                      ? whole_tiles_for<false, Finish::none>(block)
                     : block.finish == Finish::root ? whole_tiles_for<true, Finish::root>(block)
                     : block.finish == Finish::half ? whole_tiles_for<true, Finish::half>(block)
                                                    : whole_tiles_for<true, Finish::none>(block);
  const int64_t rows = block.features < kOpening<T> + 4 ? 0 : block.a.count & -kPairedRows;
  const int64_t columns = block.b.count & -kWholeColumnStep<T>;
  doubtful = whole(block, rows, columns, a_sizes, b_sizes, doubtful);

  const auto of_a = [&](int64_t row, int count) {
    return TileSide<T>{block.a.data + place_in_panels(row, block.features, Vec<T>::lanes),
                       a_sizes.from(row), count, block.out_stride, kPlacesInRow};
  };
  const auto of_b = [&](int64_t column, int count) {
    return TileSide<T>{block.b.data + place_in_panels(column, block.features, kWidth),
                       b_sizes.from(column), count, 1, 1};
  };
  // The lines of one side from `first` on, against `length` of the other.
  const auto edge = [&]<bool kTurned>(int64_t first, int64_t end, int64_t length) {
    for (; first < end; first += kPairedRows) {
      const int count = at_most(end - first, kPairedRows);
      const int width = count > 2 ? kWidth : kWidth * kPairedRows / count;
      const auto tile = count == 1   ? edge_tile<1, kTurned, T>
                        : count == 2 ? edge_tile<2, kTurned, T>
                                     : edge_tile<kPairedRows, kTurned, T>;
      const TileSide<T> own = kTurned ? of_b(first, count) : of_a(first, count);
      for (int64_t at = 0; at < length; at += width) {
        const int others = at_most(length - at, width);
        const int64_t row = kTurned ? at : first, column = kTurned ? first : at;
        doubtful =
            tile(block, own, kTurned ? of_a(at, others) : of_b(at, others),
                 block.out + row * block.out_stride + column, place_of(row, column), doubtful);
      }
    }
  };
  edge.template operator()<false>(rows, block.a.count, columns);
  // The last few columns would leave most lanes idle, so there the lanes take rows of A.
  edge.template operator()<true>(columns, block.b.count, block.a.count);
  return doubtful;
}

}  // namespace ow::OW_ISA::distance
