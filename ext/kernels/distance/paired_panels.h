// Centres and measures rows on their way into the panels of paired.h.
#pragma once

#include "kernels/distance/paired.h"

namespace ow::OW_ISA::distance {

// Q, M and W of nodes/distance/paired_expansion.cpp, for a row in each lane.
template <class T>
struct LaneSizes {
  using V = Vec<T>;
  V square = V::zero(), bound = V::zero(), running = V::zero();

  OW_INLINE void add(V to_square, V to_bound) {
    square = square + to_square, bound = bound + to_bound, running = running + bound;
  }
  OW_INLINE void add_single(V x) { add(x * x, x * x); }
  OW_INLINE void add_singles(V x, V y) {
    const V both = mul_add(x, x, y * y);
    add(both, both);
  }
  OW_INLINE void add_group(const V* x) {
    const V singles = mul_add(x[2], x[2], x[3] * x[3]);
    const V sum = x[0] + x[1], size = abs(x[0]) + abs(x[1]);
    add(mul_add(sum, sum, singles), mul_add(size, size, singles));
  }
};

// The last row fills the last of kPairedStep.
template <int kPanelRows, class T>
void pack_centred(Rows<T> rows, int64_t features, const T* centre, T* panels, T weight,
                  RowSizes<T> sizes) {
  using V = Vec<T>;
  constexpr int kWidth = kPairedStep<T>;
  const int64_t ahead = kWidth * rows.stride * sizeof(T);
  for (int64_t first = 0; first < rows.count || first % kWidth; first += V::lanes) {
    T* panel = panels + place_in_panels(first, features, kPanelRows);
    const T* sources[V::lanes];
    locate_rows(rows, at_most(first, rows.count - 1), sources);
    LaneSizes<T> lanes;
    const auto copy = [&](int64_t n, int count, bool groups) OW_INLINE_LAMBDA {
      const V middle = load_up_to(centre + n, count);
      V square[V::lanes];
      OW_UNROLLED
      for (int i = 0; i < V::lanes; ++i) {
        square[i] = in_order(load_up_to(sources[i] + n, count) - middle);
        read_ahead(sources[i] + n, ahead);
      }
      transpose(square);
      OW_UNROLLED
      for (int i = 0; i < V::lanes; ++i) {
        if (i >= count) break;
        square[i].store(panel + (n + i) * kPanelRows);
        if (groups && (i | 3) < count) {
          if (i % 4 == 0) lanes.add_group(square + i);
        } else if ((i | 1) < count) {
          if (i % 2 == 0) lanes.add_singles(square[i], square[i + 1]);
        } else {
          lanes.add_single(square[i]);
        }
      }
    };
    int64_t n = 0;
    for (; n + V::lanes <= at_most(features, kOpening<T>); n += V::lanes) copy(n, V::lanes, false);
    for (; n + V::lanes <= features; n += V::lanes) copy(n, V::lanes, true);
    if (n < features) copy(n, features % V::lanes, n >= kOpening<T>);
    const RowSizes<T> own = sizes.from(first);
    const V limit = mul_add(V::broadcast(weight), lanes.bound, V::broadcast(4) * lanes.running);
    (V::load(own.squares) + lanes.square).store(own.squares);
    (V::load(own.limits) + limit).store(own.limits);
  }
}

}  // namespace ow::OW_ISA::distance
