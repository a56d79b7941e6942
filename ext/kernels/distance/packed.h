// The main path: B transposed into panels, several rows of A at a time, one distance per lane.
#pragma once

#include "kernels/distance/terms.h"

namespace ow::OW_ISA::distance {

// The sums, one row of the panel, a feature of A and a difference must all fit in registers.
inline constexpr int kTileRows = kRegisters == 32 ? 4 : 6;
inline constexpr int kTileVectors = kRegisters == 32 ? 4 : 2;
template <class T>
inline constexpr int kTileColumns = kTileVectors * Vec<T>::lanes;

// A panel holds kTileColumns rows of B, feature by feature. The last row of B fills a last vector.
template <class T>
void pack(Rows<T> b, int64_t features, T* panels) {
  using V = Vec<T>;
  constexpr int kWidth = kTileColumns<T>;
  for (int64_t first = 0; first < b.count; first += V::lanes) {
    const T* rows[V::lanes];
    OW_UNROLL
    for (int i = 0; i < V::lanes; ++i)
      rows[i] = b.data + at_most(first + i, b.count - 1) * b.stride;
    T* target = panels + first / kWidth * kWidth * features + first % kWidth;
    V square[V::lanes];
    int64_t n = 0;
    for (; n + V::lanes <= features; n += V::lanes) {
      OW_UNROLL
      for (int i = 0; i < V::lanes; ++i) square[i] = V::load(rows[i] + n);
      transpose(square);
      OW_UNROLL
      for (int i = 0; i < V::lanes; ++i) square[i].store(target + (n + i) * kWidth);
    }
    if (const int rest = features - n) {
      OW_UNROLL
      for (int i = 0; i < V::lanes; ++i) square[i] = V::load_partial(rows[i] + n, rest);
      transpose(square);
      OW_UNROLL
      for (int i = 0; i < V::lanes; ++i) {
        if (i < rest) square[i].store(target + (n + i) * kWidth);
      }
    }
  }
}

// The sums for kRows rows of A against one panel, in registers.
template <Term kTerm, int kRows, int kVectors, class T>
struct Tile {
  using V = Vec<T>;
  V sums[kRows][kVectors];

  // Calls action(sum, its place in out, whether it ends its row).
  template <class Action>
  OW_INLINE void each(T* out, int64_t stride, const Action& action) {
    OW_UNROLL
    for (int r = 0; r < kRows; ++r, out += stride) {
      OW_UNROLL
      for (int v = 0; v < kVectors; ++v) action(sums[r][v], out + v * V::lanes, v == kVectors - 1);
    }
  }

  // Takes in the feature that lies `offset` bytes into each row: Zen is slower at scaled indices.
  OW_INLINE void add(Terms<kTerm, T> terms, const T* a, int64_t stride, int64_t offset,
                     const T* panel) {
    V points[kVectors];
    OW_UNROLL
    for (int v = 0; v < kVectors; ++v) points[v] = V::load(panel + v * V::lanes);
    OW_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const char* row = reinterpret_cast<const char*>(a + r * stride);
      const V feature = V::broadcast(*reinterpret_cast<const T*>(row + offset));
      OW_UNROLL
      for (int v = 0; v < kVectors; ++v) sums[r][v] = terms.add(sums[r][v], feature - points[v]);
    }
  }
};

template <int kVectors, class T>
OW_INLINE void take_roots(T* values) {
  OW_UNROLL
  for (int v = 0; v < kVectors; ++v, values += Vec<T>::lanes)
    sqrt(Vec<T>::load(values)).store(values);
}

// kRows rows of A against `count` panels. A ragged tile's last vector has only `last` lanes.
//
// A burst of square roots would stall the next tile, so a tile that has a successor stores its
// sums, and the successor roots them a row at a time between its own features.
template <Term kTerm, int kRows, int kVectors, bool kRagged, class T>
[[gnu::noinline]] void tiles(const DistanceBlock<T>& block, const T* a, const T* panel, T* out,
                             int64_t count, int last) {
  using V = Vec<T>;
  const Terms<kTerm, T> terms{block.twice_p};
  const int64_t a_stride = block.a.stride, out_stride = block.out_stride;
  const int64_t row_bytes = block.features * sizeof(T);
  const int64_t gap_bytes = at_most((block.features - 1) / kRows, 8) * sizeof(T);
  const bool resume = block.resume;
  const Finish finish = kTerm == Term::square ? block.finish : Finish::none;
  for (int owed_rows = 0; count > 0; --count, out += kTileColumns<T>) {
    Tile<kTerm, kRows, kVectors, T> tile;
    if (resume) {
      tile.each(out, out_stride, [&](V& sum, T* p, bool edge) {
        sum = kRagged && edge ? V::load_partial(p, last) : V::load(p);
      });
    } else {
      tile.each(out, out_stride, [](V& sum, T*, bool) { sum = V::zero(); });
    }
    // One rolled loop: with a second one, or unrolled, GCC spills the sums.
    for (int64_t offset = 0;;) {
      const int64_t stop = owed_rows ? offset + gap_bytes : row_bytes;
      do {
        tile.add(terms, a, a_stride, offset, panel);
        panel += kTileColumns<T>;
      } while ((offset += sizeof(T)) != stop);
      if (!owed_rows) break;
      take_roots<kVectors>(out - kTileColumns<T> + --owed_rows * out_stride);
    }
    if (finish == Finish::half) {
      tile.each(out, out_stride, [](V& sum, T*, bool) { sum = finished(sum, Finish::half); });
    } else if (finish == Finish::root && !kRagged && count > 1 && gap_bytes > 0) {
      owed_rows = kRows;
    } else if (finish == Finish::root) {
      tile.each(out, out_stride, [](V& sum, T*, bool) { sum = finished(sum, Finish::root); });
    }
    tile.each(out, out_stride, [&](V& sum, T* p, bool edge) {
      kRagged&& edge ? sum.store_partial(p, last) : sum.store(p);
    });
  }
}

template <Term kTerm, int kRows, int kVectors = kTileVectors, class T>
OW_INLINE void last_tile(const DistanceBlock<T>& block, const T* a, const T* panel, T* out,
                         int columns) {
  const int last = columns - (kVectors - 1) * Vec<T>::lanes;
  if (last > 0) return tiles<kTerm, kRows, kVectors, true>(block, a, panel, out, 1, last);
  if constexpr (kVectors > 1) last_tile<kTerm, kRows, kVectors - 1>(block, a, panel, out, columns);
}

// Takes the rows from `row` on, kRows at a time, and leaves the rest to lower tiles.
template <Term kTerm, int kRows, class T>
OW_INLINE void strips(const DistanceBlock<T>& block, int64_t row) {
  const int64_t panels = block.b.count / kTileColumns<T>, whole = panels * kTileColumns<T>;
  for (; row + kRows <= block.a.count; row += kRows) {
    const T* a = block.a.data + row * block.a.stride;
    T* out = block.out + row * block.out_stride;
    if (panels > 0)
      tiles<kTerm, kRows, kTileVectors, false>(block, a, block.b.data, out, panels, 0);
    last_tile<kTerm, kRows>(block, a, block.b.data + whole * block.features, out + whole,
                            block.b.count - whole);
  }
  if constexpr (kRows > 1) strips<kTerm, kRows == 6 ? 4 : kRows / 2>(block, row);
}

template <Term kTerm, class T>
void packed(const DistanceBlock<T>& block) {
  // The costlier terms keep the pipes busy with fewer sums, and need registers of their own.
  constexpr int kRows = kTerm == Term::square ? kTileRows : kTerm == Term::absolute ? 4 : 2;
  strips<kTerm, kRows>(block, 0);
}

}  // namespace ow::OW_ISA::distance
