// What the tiles of the paired expansion share. After the opening, the first two of each four
// features are a pair, which keeps the adders and the multipliers both busy.
#pragma once

#include "kernels/distance/packed.h"

namespace ow::OW_ISA::distance {

inline constexpr int kPairedRows = 4;  // leave registers for two features of B and four factors
inline constexpr int kPairedSums = kPairedRows * kTileVectors;

// On AVX2, pairs keep so many instructions in flight that none can wait for a square root. So a
// tile opens with single features, between which it roots the sums of the tile before. The slower
// roots of float64 take two features each, and the last needs a few more behind it.
template <class T>
inline constexpr int kOpening = kRegisters == 32 ? 0
                                : sizeof(T) == 4 ? kPairedSums
                                                 : 2 * kPairedSums + 4;

// Where that row's first feature lies.
OW_INLINE int64_t place_in_panels(int64_t row, int64_t features, int64_t width) {
  return (row & -width) * features + (row & (width - 1));
}

// The rows of A or of B that a tile has within the block.
template <class T>
struct TileSide {
  const T* panel;
  RowSizes<T> sizes;
  int count;
  int64_t out_step;
  int32_t place_step;
};

// Appends the places of a tile's squared distances that are not above their limits.
template <int kRows, int kWidth, class T>
[[gnu::noinline]] int32_t* list_doubts(const T* values, const TileSide<T>& rows,
                                       const TileSide<T>& columns, int32_t place,
                                       int32_t* doubtful) {
  using V = Vec<T>;
  OW_UNROLLED
  for (int first = 0; first < kRows * kWidth; first += 64) {
    uint64_t bits = 0;
    OW_UNROLLED
    for (int bit = 0; bit < 64; bit += V::lanes) {
      const int at = first + bit;
      if (at >= kRows * kWidth || at % kWidth >= columns.count) continue;
      const V limit = V::broadcast(rows.sizes.limits[at / kWidth]) +
                      V::load(columns.sizes.limits + at % kWidth);
      bits |= uint64_t{(~less(limit, V::load(values + at))).bits()} << bit;
    }
    for (; bits; bits &= bits - 1) {
      const unsigned at = first + __builtin_ctzll(bits);
      const int r = at / kWidth, c = at % kWidth;
      if (r < rows.count && c < columns.count)
        *doubtful++ = place + r * rows.place_step + c * columns.place_step;
    }
  }
  return doubtful;
}

template <int kWidth, class T>
OW_INLINE int32_t* list_whole_doubts(const T* values, RowSizes<T> of_rows, RowSizes<T> of_columns,
                                     int32_t place, int32_t* doubtful) {
  return list_doubts<kPairedRows, kWidth>(values, {nullptr, of_rows, kPairedRows, 0, kPlacesInRow},
                                          {nullptr, of_columns, kWidth, 0, 1}, place, doubtful);
}

// The products of kRows rows of A with rows of B, in registers. Turned, A and B change places.
template <class T, int kRows, int kVectors, bool kTurned>
struct PairedTile {
  using V = Vec<T>;
  static constexpr int kWidth = kVectors * V::lanes;
  static constexpr int kRowStep = kTurned ? kTileColumns<T> : V::lanes;  // between features
  static constexpr int kPointStep = kTurned ? V::lanes : kTileColumns<T>;
  static constexpr int kPanelVectors = kPointStep / V::lanes;
  static constexpr int kPanels = (kVectors + kPanelVectors - 1) / kPanelVectors;
  static constexpr int kHeld = kVectors < kTileVectors ? kVectors : kTileVectors;  // of a feature

  const T* a;
  const T* panels[kPanels];  // those past the last repeat it
  int64_t at = 0;            // in each
  V sums[kRows][kVectors] = {};

  OW_INLINE PairedTile(const T* rows, const T* points, int columns, int64_t features) : a(rows) {
    OW_UNROLLED
    for (int p = 0; p < kPanels; ++p)
      panels[p] = points + at_most(p, (columns - 1) / kPointStep) * kPointStep * features;
  }

  OW_INLINE V own(int feature, int row) const {
    return pinned(load_splat(a + feature * kRowStep + row));
  }
  OW_INLINE Group<T, kHeld> points(int feature, int first) const {
    return Group<T, kHeld>::of([&](int i) OW_INLINE_LAMBDA {
      const int v = first + i;
      const T* start = panels[v / kPanelVectors] + v % kPanelVectors * V::lanes;
      return V::load(start + at + feature * kPointStep);
    });
  }
  OW_INLINE void move_on(int features) {
    a += features * kRowStep, at = opaque(at + features * kPointStep);
  }

  OW_INLINE void add_pair() {
    OW_UNROLLED
    for (int v = 0; v < kVectors; v += kHeld) {
      auto first = points(0, v), second = points(1, v);
      OW_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const V own_first = own(0, r), own_second = own(1, r);
        OW_UNROLLED
        for (int i = 0; i < kHeld; ++i) {
          const V left = pinned(own_first + second[i]), right = pinned(own_second + first[i]);
          sums[r][v + i] = accumulate(left, right, sums[r][v + i]);
        }
      }
    }
  }
  OW_INLINE void add_single(int feature) {
    OW_UNROLLED
    for (int v = 0; v < kVectors; v += kHeld) {
      auto held = points(feature, v);
      OW_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const V x = own(feature, r);
        OW_UNROLLED
        for (int i = 0; i < kHeld; ++i) sums[r][v + i] = accumulate(x, held[i], sums[r][v + i]);
      }
    }
  }
  OW_INLINE void add_group() { add_single(2), add_single(3), add_pair(), move_on(4); }

  // These two go on from where the tile is.
  OW_INLINE void add_singles_up_to(int64_t feature) {
    OW_NOT_UNROLLED
    while (at < feature * kPointStep) add_single(0), move_on(1);
  }
  OW_INLINE void add_groups_up_to(int64_t feature) {
    OW_NOT_UNROLLED
    while (at < (feature & -4) * kPointStep) add_group();
  }

  // Calls action(sum, row, column).
  template <class Action>
  OW_INLINE void each_sum(const Action& action) {
    OW_UNROLLED
    for (int i = 0; i < kRows * kVectors; ++i)
      action(sums[i / kVectors][i % kVectors], i / kVectors, i % kVectors * V::lanes);
  }
  OW_INLINE void keep(T* values) {
    each_sum([&](V sum, int r, int c) OW_INLINE_LAMBDA { sum.store(values + r * kWidth + c); });
  }

  // Makes the products squared distances. False if one may be in doubt.
  OW_INLINE bool to_distances(RowSizes<T> of_rows, RowSizes<T> of_columns, int columns) {
    const int last = (columns - 1) & -V::lanes;
    Mask<T> sure = Mask<T>::first(V::lanes);
    each_sum([&](V& sum, int r, int c) OW_INLINE_LAMBDA {
      const RowSizes<T> own = of_rows.from(r), others = of_columns.from(at_most(c, last));
      sum = mul_add(sum, V::broadcast(-2), load_splat(own.squares) + V::load(others.squares));
      sure = sure & less(load_splat(own.limits) + V::load(others.limits), sum);
    });
    return sure.all();
  }
};

}  // namespace ow::OW_ISA::distance
