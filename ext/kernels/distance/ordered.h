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
    for (int i = 0; i < V::lanes; ++i) square[i] = load_up_to(rows[i] + n, count);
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

// A rough sum is taken in the order that memory serves fastest. From this value up, it shows that
// the ordered sum is unwanted: no term is negative, so each order of n terms is within n roundings
// of the true sum, and n underflows. Infinity if no sum can show that.
template <class T>
OW_INLINE T rough_limit(const DistanceBlock<T>& block, int64_t row) {
  using Limits = std::numeric_limits<T>;
  constexpr T kEpsilon = Limits::epsilon(), kLeast = Limits::min(), kMost = Limits::max();
  const T roundings = 2 * (block.features + 2);
  const T limit = block.unwanted[row] * (1 + roundings * kEpsilon) + roundings * kLeast;
  return limit <= kMost ? limit : __builtin_inf();
}

template <Term kTerm, class T>
void ordered(const DistanceBlock<T>& block) {
  using V = Vec<T>;
  constexpr bool kMayScreen = V::lanes > 1 && (kTerm == Term::square || kTerm == Term::absolute);
  bool screens = kMayScreen && block.unwanted && !block.resume;
  for (int64_t row = 0; screens && row < block.a.count; ++row)
    screens = rough_limit(block, row) < __builtin_inf();
  // Vectors shorter than a line need several distant streams, so all their rough sums come first.
  constexpr bool kOneStream = sizeof(V) == kCacheLine;
  if (screens && !kOneStream) direct<kTerm>(block);

  const int64_t ahead = prefetch_distance(block.b, block.features, V::lanes);
  for (int64_t first = 0; first < block.b.count; first += V::lanes) {
    const int count = at_most(block.b.count - first, V::lanes);
    for (int64_t row = 0; row < block.a.count; ++row) {
      T* out = block.out + row * block.out_stride + first;
      if (kMayScreen && screens && count == V::lanes) {
        const V rough =
            kOneStream ? finished(streamed_sums<kTerm>(block, block.a.data + row * block.a.stride,
                                                       block.b.data + first * block.b.stride,
                                                       block.b.stride),
                                  block.finish)
                       : V::load(out);
        if (!below_or_nan(rough, V::broadcast(rough_limit(block, row)))) {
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
