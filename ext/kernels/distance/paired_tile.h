// What the tiles of the paired expansion share. After the opening, the first two of each four
// features are a pair, which keeps the adders and the multipliers both busy.
#pragma once

#include "kernels/distance/packed.h"

namespace ow::OW_ISA::distance {

inline constexpr int kPairedRows = 4;  // leave registers for two features of B and four factors
inline constexpr int kPairedSums = kPairedRows * kTileVectors;

// Pairs keep so many instructions in flight that none can wait for a square root. So a tile opens
// with single features, between which it roots the sums of the tile before. The slower roots of
// float64 take two features each, and the last needs a few more behind it.
template <class T>
inline constexpr int kOpening = sizeof(T) == 4 ? kPairedSums : 2 * kPairedSums + 4;

// Where that row's first feature lies.
OW_INLINE int64_t place_in_panels(int64_t row, int64_t features, int64_t width) {
  return (row & -width) * features + (row & (width - 1));
}

// A bit for each of a tile's squared distances that is not above its limit, row by row. Only the
// first `columns` need have limits.
template <int kRows, class T>
[[gnu::noinline]] uint64_t in_doubt(const T* values, const T* row_limits, const T* column_limits,
                                    int columns) {
  using V = Vec<T>;
  constexpr int kWidth = kPairedSums / kRows * V::lanes;
  uint64_t bits = 0;
  OW_UNROLLED
  for (int at = 0; at < kRows * kWidth; at += V::lanes) {
    if (at % kWidth >= columns) continue;
    const V limit = V::broadcast(row_limits[at / kWidth]) + V::load(column_limits + at % kWidth);
    bits |= uint64_t{(~less(limit, V::load(values + at))).bits()} << at;
  }
  return bits;
}

}  // namespace ow::OW_ISA::distance
