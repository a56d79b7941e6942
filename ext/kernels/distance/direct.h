// The path for small and skinny inputs, which would not repay packing: one feature per lane.
#pragma once

#include "kernels/distance/terms.h"

namespace ow::OW_ISA::distance {

// Enough independent sums to hide their latency, and few enough pointers for the registers.
inline constexpr int kChains = 8;
template <class T>
inline constexpr int kGroup = Vec<T>::lanes > kChains ? Vec<T>::lanes : kChains;

// Lane-wise sums between `one` and kChains rows from `first` on. The last row stands in for any
// beyond it.
template <Term kTerm, class T>
OW_INLINE void lane_sums(Terms<kTerm, T> terms, const T* one, Rows<T> many, int64_t first,
                         int64_t features, Vec<T>* sums) {
  using V = Vec<T>;
  const T* rows[kChains];
  OW_UNROLL
  for (int i = 0; i < kChains; ++i) {
    rows[i] = many.data + at_most(first + i, many.count - 1) * many.stride;
    sums[i] = V::zero();
  }
  int64_t n = 0;
  for (; n + V::lanes <= features; n += V::lanes) {
    const V x = V::load(one + n);
    OW_UNROLL
    for (int i = 0; i < kChains; ++i) sums[i] = terms.add(sums[i], x - V::load(rows[i] + n));
  }
  if (const int rest = features - n) {
    const V x = V::load_partial(one + n, rest);
    OW_UNROLL
    for (int i = 0; i < kChains; ++i)
      sums[i] = terms.add(sums[i], x - V::load_partial(rows[i] + n, rest));
  }
}

template <class T>
OW_INLINE Vec<T> load_strided(const T* source, int64_t step, int count) {
  if (step == 1) return Vec<T>::load_partial(source, count);
  T lanes[Vec<T>::lanes] = {};
  for (int i = 0; i < count; ++i) lanes[i] = source[i * step];
  return Vec<T>::load(lanes);
}

template <class T>
OW_INLINE void store_strided(Vec<T> value, T* target, int64_t step, int count) {
  if (step == 1) return value.store_partial(target, count);
  T lanes[Vec<T>::lanes];
  value.store(lanes);
  for (int i = 0; i < count; ++i) target[i * step] = lanes[i];
}

// A distance is the same either way round, so the groups come from whichever side is longer.
template <Term kTerm, class T>
void direct(const DistanceBlock<T>& block) {
  using V = Vec<T>;
  const Terms<kTerm, T> terms{block.twice_p};
  const bool swapped = block.a.count > block.b.count;
  const Rows<T> few = swapped ? block.b : block.a, many = swapped ? block.a : block.b;
  const int64_t few_step = swapped ? 1 : block.out_stride;
  const int64_t many_step = swapped ? block.out_stride : 1;
  for (int64_t first = 0; first < many.count; first += kGroup<T>) {
    for (int64_t row = 0; row < few.count; ++row) {
      V sums[kGroup<T>];
      OW_UNROLL
      for (int i = 0; i < kGroup<T>; i += kChains) {
        lane_sums(terms, few.data + row * few.stride, many, first + i, block.features, sums + i);
      }
      OW_UNROLL
      for (int i = 0; i < kGroup<T>; i += V::lanes) {
        const int count = at_most(many.count - first - i, V::lanes);
        if (count <= 0) break;
        T* out = block.out + row * few_step + (first + i) * many_step;
        V sum = fold_each(sums + i, [](V x, V y) { return Terms<kTerm, T>::merge(x, y); });
        if (block.resume) sum = terms.merge(sum, load_strided(out, many_step, count));
        store_strided(finished(sum, block.finish), out, many_step, count);
      }
    }
  }
}

}  // namespace ow::OW_ISA::distance
