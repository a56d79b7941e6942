// The expansion with two features in one multiply-add. See nodes/distance/paired_expansion.cpp.
// After the opening, the first two of each four features are a pair, which keeps the adders and the
// multipliers both busy. A panel of B stays in the first-level cache while A streams past it, in
// panels of one vector's width, so that a tile uses most of each line that it waits for.
#pragma once

#include "kernels/distance/packed.h"

namespace ow::OW_ISA::distance {

inline constexpr int kPairedRows = 4;  // leave registers for two features of B and four factors
inline constexpr int kPairedSums = kPairedRows * kTileVectors;

// Pairs keep so many instructions in flight that none can wait for a square root. So a tile opens
// with single features, between which it roots the sums of the tile before. The last of the slower
// roots needs a few more behind it.
template <class T>
inline constexpr int kBetweenRoots = sizeof(T) / 4;
template <class T>
inline constexpr int kOpening = kPairedSums * kBetweenRoots<T> + (sizeof(T) == 8 ? 4 : 0);

// Where that row's first feature lies.
OW_INLINE int64_t place_in_panels(int64_t row, int64_t features, int64_t width) {
  return (row & -width) * features + (row & (width - 1));
}

// The products of kRows rows of A with a panel of B, in registers. Turned, the rows are from B.
template <class T, int kRows = kPairedRows, bool kTurned = false>
struct PairedTile {
  using V = Vec<T>;
  static constexpr int kRowStep = kTurned ? kTileColumns<T> : V::lanes;  // between features
  static constexpr int kPointStep = kTurned ? V::lanes : kTileColumns<T>;
  const T* a;
  const T* b;
  int64_t between_vectors = V::lanes;
  V sums[kRows][kTileVectors] = {};

  OW_INLINE void load_points(int feature, V (&points)[kTileVectors]) const {
    OW_UNROLLED
    for (int v = 0; v < kTileVectors; ++v)
      points[v] = in_order(V::load(b + feature * kPointStep + v * between_vectors));
  }
  OW_INLINE void move_on(int features) { a += features * kRowStep, b += features * kPointStep; }
  OW_INLINE void add_pair() {
    V first[kTileVectors], second[kTileVectors];
    load_points(0, first), load_points(1, second);
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const V own_first = in_order(load_splat(a + r));
      const V own_second = in_order(load_splat(a + kRowStep + r));
      OW_UNROLLED
      for (int v = 0; v < kTileVectors; ++v) {
        const V left = in_order(own_first + second[v]), right = in_order(own_second + first[v]);
        sums[r][v] = accumulate(left, right, sums[r][v]);
      }
    }
  }
  template <bool kFirst = false>
  OW_INLINE void add_single(int feature) {
    V points[kTileVectors];
    load_points(feature, points);
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const V own = in_order(load_splat(a + feature * kRowStep + r));
      OW_UNROLLED
      for (int v = 0; v < kTileVectors; ++v)
        sums[r][v] = kFirst ? in_order(own * points[v]) : accumulate(own, points[v], sums[r][v]);
    }
  }
  // All that follows the opening.
  OW_INLINE void add_rest(int64_t features) {
    const T *end_of_groups = b + (features & -4) * kPointStep, *end = b + features * kPointStep;
    OW_NOT_UNROLLED
    while (b != end_of_groups) add_single(2), add_single(3), add_pair(), move_on(4);
    OW_NOT_UNROLLED
    while (b != end) add_single(0), move_on(1);
  }

  OW_INLINE void add(const T* earlier, int64_t stride) {
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r, earlier = opaque(earlier + stride)) {
      OW_UNROLLED
      for (int v = 0; v < kTileVectors; ++v)
        sums[r][v] = sums[r][v] + V::load(earlier + v * V::lanes);
    }
  }
  OW_INLINE void store(T* out, int64_t stride) const {
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r, out = opaque(out + stride)) {
      OW_UNROLLED
      for (int v = 0; v < kTileVectors; ++v) sums[r][v].store(out + v * V::lanes);
    }
  }

  // Calls action(sum, its row's value plus its column's).
  template <class Action>
  OW_INLINE void with_totals(const T* of_rows, const T* of_columns, const Action& action) {
    V columns[kTileVectors];
    OW_UNROLLED
    for (int v = 0; v < kTileVectors; ++v)
      columns[v] = in_order(V::load(of_columns + v * V::lanes));
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const V row = load_splat(of_rows + r);
      OW_UNROLLED
      for (int v = 0; v < kTileVectors; ++v) action(sums[r][v], in_order(row + columns[v]));
    }
  }
  // Writes the squared distances, and returns whether all of them are above their limits.
  OW_INLINE bool combine(RowSizes<T> rows, RowSizes<T> columns, T* out) {
    const V factor = in_order(V::broadcast(-2));
    with_totals(rows.squares, columns.squares, [&](V& sum, V squares) OW_INLINE_LAMBDA {
      (sum = mul_add(sum, factor, squares)).store(out);
      out += V::lanes;
    });
    Mask<T> sure = Mask<T>::first(V::lanes);
    with_totals(rows.limits, columns.limits,
                [&](V sum, V limit) OW_INLINE_LAMBDA { sure = sure & less(limit, sum); });
    return sure.all();
  }
};

// The rows of A or of B that a tile has within the block.
template <class T>
struct TileSide {
  const T* panel;
  RowSizes<T> sizes;
  int count;
  int64_t out_step;
  int32_t place_step;
};

// A bit for each of a tile's squared distances that is not above its limit, row by row.
template <int kRows, class T>
[[gnu::noinline]] uint64_t in_doubt(const T* sums, const T* row_limits, const T* column_limits) {
  using V = Vec<T>;
  uint64_t bits = 0;
  OW_UNROLLED
  for (int at = 0; at < kRows * kTileColumns<T>; at += V::lanes) {
    const V limit = V::broadcast(row_limits[at / kTileColumns<T>]) +
                    V::load(column_limits + at % kTileColumns<T>);
    bits |= uint64_t{(~less(limit, V::load(sums + at))).bits()} << at;
  }
  return bits;
}

// Gives a whole tile's bits, whichever side the rows are from.
template <int kRows, bool kTurned, class T>
[[gnu::noinline]] int32_t* edge_tile(const DistanceBlock<T>& block, const TileSide<T>& rows,
                                     const TileSide<T>& columns, T* out, int32_t place,
                                     int32_t* doubtful) {
  using V = Vec<T>;
  constexpr int kWidth = kTileColumns<T>;
  T values[kRows * kWidth];
  const auto each_value = [&](const auto& action) OW_INLINE_LAMBDA {
    for (int r = 0; r < rows.count; ++r) {
      for (int c = 0; c < columns.count; ++c)
        action(values[r * kWidth + c], out[r * rows.out_step + c * columns.out_step]);
    }
  };
  PairedTile<T, kRows, kTurned> tile{rows.panel, columns.panel,
                                     V::lanes * (kTurned ? block.features : 1)};
  if (block.resume) {
    tile.store(values, kWidth);
    each_value([](T& value, T earlier) { value = earlier; });
  }
  const int opening = at_most(block.features, kOpening<T>);
  OW_NOT_UNROLLED
  for (int i = 0; i < opening; ++i) tile.add_single(0), tile.move_on(1);
  tile.add_rest(block.features - opening);
  if (block.resume) tile.add(values, kWidth);
  if (!doubtful) {
    tile.store(values, kWidth);
  } else {
    const bool sure = tile.combine(rows.sizes, columns.sizes, values);
    for (uint64_t bits = sure ? 0
                              : in_doubt<kRows>(values, rows.sizes.limits, columns.sizes.limits);
         bits; bits &= bits - 1) {
      const int r = __builtin_ctzll(bits) / kWidth, c = __builtin_ctzll(bits) % kWidth;
      if (r < rows.count && c < columns.count)
        *doubtful++ = place + r * rows.place_step + c * columns.place_step;
    }
    for (int at = 0; at < rows.count * kWidth; at += V::lanes)
      finished(V::load(values + at), block.finish).store(values + at);
  }
  each_value([](T value, T& target) { target = value; });
  return doubtful;
}

template <bool kLast, Finish kFinish, class T>
int32_t* whole_paired_tiles(const DistanceBlock<T>& block, int64_t rows, int64_t columns,
                            RowSizes<T> a_sizes, RowSizes<T> b_sizes, int32_t* doubtful) {
  using V = Vec<T>;
  constexpr int kWidth = kTileColumns<T>;
  const int64_t features = block.features, stride = block.out_stride;
  const bool resume = block.resume;
  // The first tile has none before it, and finishes zeros in place.
  alignas(kCacheLine) T room[kPairedRows * kWidth];
  T* const aside = opaque(room + 0);  // or GCC keeps some of it in registers
  PairedTile<T>{}.store(aside, kWidth);
  T* waiting = aside;
  int64_t waiting_stride = 0;
  const auto finish = [&](int i) OW_INLINE_LAMBDA {
    const V distances = in_order(finished(V::load(aside + i * V::lanes), kFinish));
    distances.store(waiting + i % kTileVectors * V::lanes);
    if ((i + 1) % kTileVectors == 0) waiting += waiting_stride;
  };

  for (int64_t column = 0; column < columns; column += kWidth) {
    const T* panel = block.b.data + column * features;
    T* out = block.out + column;
    for (int64_t row = 0; row < rows; row += kPairedRows, out += kPairedRows * stride) {
      PairedTile<T> tile{block.a.data + place_in_panels(row, features, V::lanes), panel};
      OW_UNROLLED
      for (int n = 0; n < kOpening<T>; ++n) {
        n == 0 ? tile.template add_single<true>(0) : tile.add_single(n);
        if (kLast && n % kBetweenRoots<T> == 0 && n / kBetweenRoots<T> < kPairedSums)
          finish(n / kBetweenRoots<T>);
      }
      tile.move_on(kOpening<T>);
      tile.add_rest(features - kOpening<T>);
      if (resume) tile.add(out, stride);
      if constexpr (kLast) {
        waiting = out, waiting_stride = stride;
        const RowSizes<T> own = a_sizes.from(row), others = b_sizes.from(column);
        if (tile.combine(own, others, aside)) [[likely]]
          continue;
        for (uint64_t bits = in_doubt<kPairedRows>(aside, own.limits, others.limits); bits;
             bits &= bits - 1) {
          const unsigned at = __builtin_ctzll(bits);
          *doubtful++ = place_of(row + at / kWidth, column + at % kWidth);
        }
      } else {
        tile.store(out, stride);
      }
    }
  }
  for (int i = 0; kLast && i < kPairedSums; ++i) finish(i);
  return doubtful;
}

template <class T>
int32_t* paired(const DistanceBlock<T>& block, RowSizes<T> a_sizes, RowSizes<T> b_sizes,
                int32_t* doubtful) {
  constexpr int kWidth = kTileColumns<T>;
  const auto whole = !doubtful                      ? whole_paired_tiles<false, Finish::none, T>
                     : block.finish == Finish::root ? whole_paired_tiles<true, Finish::root, T>
                     : block.finish == Finish::half ? whole_paired_tiles<true, Finish::half, T>
                                                    : whole_paired_tiles<true, Finish::none, T>;
  const int64_t rows = block.features < kOpening<T> ? 0 : block.a.count & -kPairedRows;
  const int64_t columns = block.b.count & -kWidth;
  doubtful = whole(block, rows, columns, a_sizes, b_sizes, doubtful);

  const auto edge = [&]<bool kTurned>(int64_t row, int height, int64_t column, int width) {
    const TileSide<T> a{block.a.data + place_in_panels(row, block.features, Vec<T>::lanes),
                        a_sizes.from(row), int(at_most(block.a.count - row, height)),
                        block.out_stride, kPlacesInRow};
    const TileSide<T> b{block.b.data + place_in_panels(column, block.features, kWidth),
                        b_sizes.from(column), int(at_most(block.b.count - column, width)), 1, 1};
    const int count = (kTurned ? b : a).count;
    const auto tile = count == 1   ? edge_tile<1, kTurned, T>
                      : count == 2 ? edge_tile<2, kTurned, T>
                                   : edge_tile<kPairedRows, kTurned, T>;
    doubtful = tile(block, kTurned ? b : a, kTurned ? a : b,
                    block.out + row * block.out_stride + column, place_of(row, column), doubtful);
  };
  for (int64_t row = rows; row < block.a.count; row += kPairedRows) {
    for (int64_t column = 0; column < columns; column += kWidth)
      edge.template operator()<false>(row, kPairedRows, column, kWidth);
  }
  // The last few columns would leave most lanes idle, so there the lanes take rows of A.
  for (int64_t row = 0; row < block.a.count; row += kWidth) {
    for (int64_t column = columns; column < block.b.count; column += kPairedRows)
      edge.template operator()<true>(row, kWidth, column, kPairedRows);
  }
  return doubtful;
}

}  // namespace ow::OW_ISA::distance
