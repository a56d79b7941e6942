// The main path: B transposed into panels, several rows of A at a time, one distance per lane.
#pragma once

#include "kernels/distance/terms.h"
#include "simd/group.h"

namespace ow::OW_ISA::distance {

// The sums, one row of the panel, a feature of A and a difference must all fit in registers.
inline constexpr int kTileRows = kRegisters == 32 && Vec<float>::lanes < 16 ? 4 : 6;
inline constexpr int kShallowTileRows = kRegisters == 32 ? 4 : kTileRows;
inline constexpr int kTileVectors = kRegisters == 32 ? 4 : 2;
template <class T>
inline constexpr int kTileColumns = kTileVectors * Vec<T>::lanes;

// Narrower vectors leave the processor no time for another instruction.
inline constexpr bool kFetchesAhead = Vec<float>::lanes == 16;
// Their tiles' rows are one line each, which are few enough to fetch as a tile starts.
inline constexpr bool kFetchesResults = Vec<float>::lanes == 8;

// A panel holds kTileColumns rows of B, feature by feature. The last row of B fills a last vector.
template <class T>
void pack(Rows<T> b, int64_t features, T* panel) {
  using V = Vec<T>;
  constexpr int kWidth = kTileColumns<T>;
  const int64_t ahead = prefetch_distance(b, features, V::lanes);
  for (int64_t first = 0; first < b.count; first += kWidth, panel += kWidth * features) {
    const T* rows[kWidth];
    locate_rows(b, first, rows);
    const int width = at_most(b.count - first, kWidth);
    for (int column = 0; column < width; column += V::lanes) {
      const auto copy = [&](int64_t n, int count) __attribute__((always_inline)) {
        V square[V::lanes];
        OW_UNROLLED
        for (int i = 0; i < V::lanes; ++i)
          square[i] = in_order(load_up_to(rows[column + i] + n, count));
        read_ahead<sizeof square>(rows[column], ahead + n * V::lanes * sizeof(T));
        transpose(square);
        OW_UNROLLED
        for (int i = 0; i < V::lanes; ++i) {
          if (i < count) square[i].store(panel + (n + i) * kWidth + column);
        }
      };
      int64_t n = 0;
      for (; n + V::lanes <= features; n += V::lanes) copy(n, V::lanes);
      if (n < features) copy(n, features % V::lanes);
    }
  }
}

// The sums for kRows rows of A against one panel, in registers.
template <Term kTerm, int kRows, int kVectors, class T>
struct Tile {
  using V = Vec<T>;
  static constexpr int kAtOnce = kRows > 4 ? 2 : kVectors;  // differences that have registers
  static constexpr bool kShallow = kTerm == Term::square && kRows == kShallowTileRows;
  V sums[kRows][kVectors];

  // Calls action(sum, its place in out, whether it ends its row).
  template <class Action>
  OW_INLINE void each(T* out, int64_t stride, const Action& action) {
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r, out += stride) {
      OW_UNROLLED
      for (int v = 0; v < kVectors; ++v) action(sums[r][v], out + v * V::lanes, v == kVectors - 1);
    }
  }

  // Takes in the feature that lies `offset` bytes into each row, and moves on to the next.
  // Bytes, because Zen is slower at scaled indices.
  template <bool kFirst>
  OW_INLINE void step(Terms<kTerm, T> terms, const char* const* rows, int64_t& offset,
                      const T*& panel, uintptr_t ahead) {
    if (kFetchesAhead && !kShallow)
      read_far_ahead(reinterpret_cast<const void*>(ahead), offset * kRowsFetched);
    V points[kVectors];
    OW_UNROLLED
    for (int v = 0; v < kVectors; ++v) points[v] = in_order(V::load(panel + v * V::lanes));
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const V feature = load_splat(reinterpret_cast<const T*>(rows[r] + offset));
      if constexpr (kTerm == Term::product) {
        OW_UNROLLED
        for (int v = 0; v < kVectors; ++v)
          sums[r][v] =
              in_order(kFirst ? feature * points[v] : mul_add(feature, points[v], sums[r][v]));
        continue;
      }
      OW_UNROLLED
      for (int first = 0; first < kVectors; first += kAtOnce) {
        const int end = at_most(first + kAtOnce, kVectors);
        V differences[kVectors];
        OW_UNROLLED
        for (int v = first; v < end; ++v) differences[v] = in_order(feature - points[v]);
        OW_UNROLLED
        for (int v = first; v < end; ++v) {
          sums[r][v] =
              in_order(kFirst ? terms.of(differences[v]) : terms.add(sums[r][v], differences[v]));
        }
      }
    }
    offset = opaque(offset + sizeof(T));
    panel += kTileColumns<T>;
  }
};

enum class Ending {
  whole,
  ragged,  // the last vector of each row has only `last` lanes
  // A burst of square roots would stall the next tile. So a tile sets its sums aside, and the next
  // one roots them between its own first features: a row at a time, or a vector if there is room.
  late_rows,
  late_vectors,
  late_run,  // a row after each feature, in straight code: on Zen 3, every pause costs a few cycles
};

// The loop of late_vectors needs more than 16 registers.
inline constexpr bool kRootsByVectors = kRegisters == 32;
inline constexpr int kMostForLateRows = 24;  // features
inline constexpr int kMostForLateRun = 96;
static_assert(kMostForLateRows >= kTileRows * kTileVectors);

// The sums of a tile that wait for their roots.
template <int kRows, class T>
struct Aside {
  using V = Vec<T>;
  alignas(kCacheLine) T sums[kRows * kTileColumns<T>];
  T* out = nullptr;
  int rows = 0;  // that still wait

  // That many vectors of one row.
  template <int kCount>
  OW_INLINE static void root(const T* sums, T* target) {
    OW_UNROLLED
    for (int i = 0; i < kCount * V::lanes; i += V::lanes) sqrt(V::load(sums + i)).store(target + i);
    // The same place of the next tile.
    read_ahead<kCount * sizeof(V)>(target, kTileVectors * sizeof(V));
  }
  OW_INLINE void root_row(int row, int64_t stride) const {
    root<kTileVectors>(sums + row * kTileColumns<T>, out + row * stride);
  }
};

// kRows rows of A against `count` panels.
template <Term kTerm, int kRows, int kVectors, Ending kEnding, class T>
[[gnu::noinline]] void tiles(const DistanceBlock<T>& block, const T* a, const T* panel, T* out,
                             uintptr_t ahead, int64_t count, int last,
                             Aside<kRows, T>* aside = nullptr) {
  using V = Vec<T>;
  constexpr bool kRagged = kEnding == Ending::ragged;
  const Terms<kTerm, T> terms{block.twice_p};
  const int64_t out_stride = block.out_stride, row_bytes = block.features * sizeof(T);
  const int64_t bytes_between_rows = (block.features > 2 * kRows ? 2 : 1) * sizeof(T);
  const bool resume = block.resume;
  const Finish finish = kTerm == Term::square ? block.finish : Finish::none;
  const bool negates = kTerm == Term::product && block.finish == Finish::negate;
  const char* rows[kRows];
  OW_UNROLLED
  for (int r = 0; r < kRows; ++r)
    rows[r] = opaque(reinterpret_cast<const char*>(a + r * block.a.stride));

  for (; count > 0; --count, out += kTileColumns<T>, ahead += kRowsFetched * row_bytes) {
    Tile<kTerm, kRows, kVectors, T> tile;
    int64_t offset = 0;
    if constexpr (kFetchesResults && kEnding == Ending::whole) {
      const T* end = out + kTileColumns<T> - 1;
      OW_UNROLLED
      for (int r = 0; r < kRows; ++r, end = opaque(end + out_stride)) read_ahead(end, 0);
    }
    if (resume) [[unlikely]] {
      tile.each(out, out_stride, [&](V& sum, T* p, bool edge) {
        sum = kRagged && edge ? V::load_partial(p, last) : V::load(p);
      });
    } else {
      tile.template step<true>(terms, rows, offset, panel, ahead);
    }
    if constexpr (kEnding == Ending::late_vectors) {
      const bool roomy = block.features > 2 * kRows * kTileVectors;
      const T* sums = aside->sums;
      T* target = aside->out;
      OW_NOT_UNROLLED
      for (int left = aside->rows; left > 0; --left, target += out_stride) {
        OW_NOT_UNROLLED
        for (int at = 0; at < kTileColumns<T>; at += V::lanes, sums += V::lanes) {
          tile.template step<false>(terms, rows, offset, panel, ahead);
          if (roomy) tile.template step<false>(terms, rows, offset, panel, ahead);
          aside->template root<1>(sums, target + at);
        }
      }
    }
    if constexpr (kEnding == Ending::late_run) {
      if (T* target = aside->out) {
        OW_UNROLLED
        for (int r = 0; r < kRows; ++r, target = opaque(target + out_stride)) {
          tile.template step<false>(terms, rows, offset, panel, ahead);
          aside->template root<kTileVectors>(aside->sums + r * kTileColumns<T>, target);
        }
      }
    }
    // The loops over the features stay rolled, or GCC spills the sums.
    for (int left = kEnding == Ending::late_rows ? aside->rows : 0;;) {
      const int64_t stop = left ? offset + bytes_between_rows : row_bytes;
      while (offset != stop) tile.template step<false>(terms, rows, offset, panel, ahead);
      if (left == 0) break;
      aside->root_row(--left, out_stride);
    }
    if constexpr (kEnding >= Ending::late_rows) {
      tile.each(aside->sums, kTileColumns<T>, [](V& sum, T* p, bool) { sum.store(p); });
      aside->out = out, aside->rows = kRows;
      continue;
    }
    if (finish == Finish::root) {
      tile.each(out, out_stride, [](V& sum, T*, bool) { sum = finished(sum, Finish::root); });
    } else if (finish == Finish::half) {
      tile.each(out, out_stride, [](V& sum, T*, bool) { sum = finished(sum, Finish::half); });
    } else if (negates) {
      tile.each(out, out_stride, [](V& sum, T*, bool) { sum = finished(sum, Finish::negate); });
    }
    tile.each(out, out_stride, [&](V& sum, T* p, bool edge) {
      kRagged&& edge ? sum.store_partial(p, last) : sum.store(p);
    });
  }
}

template <Term kTerm, int kRows, class T>
OW_INLINE void whole_tiles(const DistanceBlock<T>& block, const T* a, T* out, uintptr_t ahead,
                           int64_t count, Aside<kRows, T>& aside) {
  auto run = tiles<kTerm, kRows, kTileVectors, Ending::whole, T>;
  if constexpr (kTerm == Term::square && kRows >= kShallowTileRows) {
    if (block.finish == Finish::root && block.features > kRows) {
      run = tiles<kTerm, kRows, kTileVectors, Ending::late_rows, T>;
      if constexpr (sizeof(Vec<T>) == 32 && sizeof(T) == 4) {
        if (block.features <= kMostForLateRun)
          run = tiles<kTerm, kRows, kTileVectors, Ending::late_run, T>;
      }
      if constexpr (kRootsByVectors) {
        if (block.features > kMostForLateRows)
          run = tiles<kTerm, kRows, kTileVectors, Ending::late_vectors, T>;
      }
    }
  }
  run(block, a, block.b.data, out, ahead, count, 0, &aside);
}

template <Term kTerm, int kRows, int kVectors = kTileVectors, class T>
OW_INLINE void last_tile(const DistanceBlock<T>& block, const T* a, const T* panel, T* out,
                         int columns) {
  const int last = columns - (kVectors - 1) * Vec<T>::lanes;
  if (last > 0)
    return tiles<kTerm, kRows, kVectors, Ending::ragged>(block, a, panel, out,
                                                         reinterpret_cast<uintptr_t>(a), 1, last);
  if constexpr (kVectors > 1) last_tile<kTerm, kRows, kVectors - 1>(block, a, panel, out, columns);
}

// Takes the rows from `row` on, kRows at a time, and leaves the rest to lower tiles.
template <Term kTerm, int kRows, class T>
OW_INLINE void strips(const DistanceBlock<T>& block, int64_t row) {
  const int64_t panels = block.b.count / kTileColumns<T>, whole = panels * kTileColumns<T>;
  Aside<kRows, T> aside;
  for (; row + kRows <= block.a.count; row += kRows) {
    const T* a = block.a.data + row * block.a.stride;
    T* out = block.out + row * block.out_stride;
    const uintptr_t ahead =
        block.ahead + row / kTileRows * panels * kRowsFetched * block.features * sizeof(T);
    if (panels > 0) whole_tiles<kTerm, kRows>(block, a, out, ahead, panels, aside);
    last_tile<kTerm, kRows>(block, a, block.b.data + whole * block.features, out + whole,
                            block.b.count - whole);
  }
  if constexpr (kTerm == Term::square) {
    for (int r = 0; r < aside.rows; ++r) aside.root_row(r, block.out_stride);
  }
  if constexpr (kRows > 1) strips<kTerm, kRows == 6 ? 4 : kRows / 2>(block, row);
}

template <Term kTerm, class T>
void packed(const DistanceBlock<T>& block) {
  // The costlier terms keep the pipes busy with fewer sums, and need registers of their own.
  constexpr int kRows = kTerm == Term::square || kTerm == Term::product     ? kTileRows
                        : kTerm == Term::absolute || kTerm == Term::present ? 4
                                                                            : 2;
  if constexpr (kRows > kShallowTileRows) {
    if (block.features < kShallowFeatures) return strips<kTerm, kShallowTileRows>(block, 0);
  }
  strips<kTerm, kRows>(block, 0);
}

}  // namespace ow::OW_ISA::distance
