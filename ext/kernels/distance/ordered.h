// The packed path's sums without its panels: B is transposed in registers as it streams by.
#pragma once

#include <limits>

#include "kernels/distance/direct.h"

namespace ow::OW_ISA::distance {

// The distances from one row to a vector's worth of rows of b.
template <Term kTerm, class T>
OW_INLINE Vec<T> in_feature_order(Terms<kTerm, T> terms, const T* one, Rows<T> b, int64_t first,
                                  int64_t features, int64_t ahead, Vec<T> sum) {
  using V = Vec<T>;
  const T* rows[V::lanes];
  locate_rows(b, first, rows);
  const auto add = [&](int64_t n, int count) __attribute__((always_inline)) {
    V square[V::lanes];
    OW_UNROLLED
    for (int i = 0; i < V::lanes; ++i)
      square[i] = count == V::lanes ? V::load(rows[i] + n) : V::load_partial(rows[i] + n, count);
    transpose(square);
    OW_UNROLLED
    for (int i = 0; i < V::lanes; ++i) {
      // One line at a time, since a burst of prefetches would hold up the sums.
      if (i * sizeof(V) % kCacheLine == 0) read_far_ahead(rows[0], ahead + (n + i) * sizeof(V));
      if (i < count) sum = terms.add(sum, V::broadcast(one[n + i]), square[i]);
    }
  };
  int64_t n = 0;
  for (; n + V::lanes <= features; n += V::lanes) add(n, V::lanes);
  if (n < features) add(n, features % V::lanes);
  return sum;
}

// Whether a vector's worth of rows of b are all too far to be wanted. Their sums are taken in the
// order that memory serves fastest. No term is negative, so each order of n terms is within n
// roundings of the true sum, and n underflows.
template <Term kTerm, class T>
OW_INLINE bool all_unwanted(const DistanceBlock<T>& block, int64_t row, int64_t first) {
  using V = Vec<T>;
  using Limits = std::numeric_limits<T>;
  constexpr T kEpsilon = Limits::epsilon(), kLeast = Limits::min(), kMost = Limits::max();
  const T roundings = 2 * (block.features + 2);
  const T limit = block.unwanted[row] * (1 + roundings * kEpsilon) + roundings * kLeast;
  if (!(limit <= kMost)) return false;
  const V rough = streamed_sums<kTerm>(block, block.a.data + row * block.a.stride,
                                       block.b.data + first * block.b.stride, block.b.stride);
  return !below_or_nan(finished(rough, block.finish), V::broadcast(limit));
}

template <Term kTerm, class T>
void ordered(const DistanceBlock<T>& block) {
  using V = Vec<T>;
  const int64_t ahead = prefetch_distance(block.b, block.features, V::lanes);
  for (int64_t first = 0; first < block.b.count; first += V::lanes) {
    const int count = at_most(block.b.count - first, V::lanes);
    for (int64_t row = 0; row < block.a.count; ++row) {
      T* out = block.out + row * block.out_stride + first;
      if constexpr (V::lanes > 1 && (kTerm == Term::square || kTerm == Term::absolute)) {
        if (block.unwanted && count == V::lanes && all_unwanted<kTerm>(block, row, first)) {
          V::broadcast(__builtin_inf()).store(out);
          continue;
        }
      }
      const V sum = in_feature_order<kTerm, T>(
          {block.twice_p}, block.a.data + row * block.a.stride, block.b, first, block.features,
          ahead, block.resume ? V::load_partial(out, count) : V::zero());
      finished(sum, block.finish).store_partial(out, count);
    }
  }
}

}  // namespace ow::OW_ISA::distance
