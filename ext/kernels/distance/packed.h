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

// kRows rows of A against `count` panels. A ragged tile's last vector has only `last` lanes.
template <Term kTerm, int kRows, int kVectors, bool kRagged, class T>
[[gnu::noinline]] void tiles(const DistanceBlock<T>& block, const T* a, const T* panel, T* out,
                             int64_t count, int last) {
  using V = Vec<T>;
  const Terms<kTerm, T> terms{block.twice_p};
  const int64_t a_stride = block.a.stride, out_stride = block.out_stride, features = block.features;
  const bool resume = block.resume;
  const Finish finish = kTerm == Term::square ? block.finish : Finish::none;
  for (; count > 0; --count, out += kTileColumns<T>) {
    V sums[kRows][kVectors];
    const auto each = [&](const auto& action) __attribute__((always_inline)) {
      T* row = out;
      OW_UNROLL
      for (int r = 0; r < kRows; ++r, row += out_stride) {
        OW_UNROLL
        for (int v = 0; v < kVectors; ++v)
          action(sums[r][v], row + v * V::lanes, kRagged && v == kVectors - 1);
      }
    };
    if (resume) {
      each(
          [&](V& sum, T* p, bool ragged) { sum = ragged ? V::load_partial(p, last) : V::load(p); });
    } else {
      each([](V& sum, T*, bool) { sum = V::zero(); });
    }
    int64_t n = 0;
    do {
      V points[kVectors];
      OW_UNROLL
      for (int v = 0; v < kVectors; ++v) points[v] = V::load(panel + v * V::lanes);
      OW_UNROLL
      for (int r = 0; r < kRows; ++r) {
        const V feature = V::broadcast(a[r * a_stride + n]);
        OW_UNROLL
        for (int v = 0; v < kVectors; ++v) sums[r][v] = terms.add(sums[r][v], feature - points[v]);
      }
      panel += kTileColumns<T>;
    } while (++n < features);
    if (finish == Finish::root) each([](V& sum, T*, bool) { sum = finished(sum, Finish::root); });
    if (finish == Finish::half) each([](V& sum, T*, bool) { sum = finished(sum, Finish::half); });
    each([&](V& sum, T* p, bool ragged) { ragged ? sum.store_partial(p, last) : sum.store(p); });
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
