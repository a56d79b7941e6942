// The path for small and skinny inputs, which would not repay packing: one feature per lane.
#pragma once

#include "kernels/distance/terms.h"
#include "simd/group.h"

namespace ow::OW_ISA::distance {

// Enough independent sums to hide their latency, and few enough pointers for the registers.
inline constexpr int kChains = 8;
template <class T>
inline constexpr int kGroup = Vec<T>::lanes > kChains ? Vec<T>::lanes : kChains;

inline constexpr int64_t kStreamedBytes = 64 << 10;  // fewer are probably in a cache

// Adds the terms between `one` and kChains rows to their lane-wise sums. Unless `ahead` is 0, it
// prefetches as much as it reads, that many bytes further on.
template <Term kTerm, class T>
OW_INLINE void add_rows(Terms<kTerm, T> terms, const T* one, const T* const* rows, int64_t features,
                        int64_t ahead, Vec<T>* sums) {
  using V = Vec<T>;
  int64_t n = 0;
  const auto add_vector = [&]() __attribute__((always_inline)) {
    const V x = V::load(one + n);
    OW_UNROLLED
    for (int i = 0; i < kChains; ++i) sums[i] = terms.add(sums[i], x, V::load(rows[i] + n));
  };
  for (; ahead && n + V::lanes <= features; n += V::lanes, ahead += kChains * sizeof(V)) {
    add_vector();
    read_ahead<kChains * sizeof(V)>(rows[0], ahead);
  }
  for (; n + V::lanes <= features; n += V::lanes) add_vector();
  if (const int rest = features - n) {
    const V x = V::load_partial(one + n, rest);
    OW_UNROLLED
    for (int i = 0; i < kChains; ++i)
      sums[i] = terms.add(sums[i], x, V::load_partial(rows[i] + n, rest));
  }
}

// The same sums for a vector's worth of rows, read as one stream and folded into a lane each.
// Few instructions may come between the loads, or the hardware stops fetching ahead of them.
template <bool kPrefetches, Term kTerm, class T>
[[gnu::noinline]] Vec<T> stream_rows(Terms<kTerm, T> terms, const T* one, const T* row,
                                     int64_t stride, int64_t features) {
  using V = Vec<T>;
  const int rest = features % V::lanes;
  const int64_t whole = features - rest;
  V sums[V::lanes];
  OW_NOT_UNROLLED
  for (int i = 0; i < V::lanes; ++i, row += stride) {
    V sum = V::zero();
    const auto add = [&](int64_t n) OW_INLINE_LAMBDA {
      if (kPrefetches) read_ahead(row + n);
      sum = terms.add(sum, V::load(one + n), V::load(row + n));
    };
    int64_t n = 0;
    OW_NOT_UNROLLED
    for (; n + 2 * V::lanes <= whole; n += 2 * V::lanes) add(n), add(n + V::lanes);
    if (n < whole) add(n);
    if (rest) {
      if (kPrefetches) read_ahead(row + whole);
      sum = terms.add(sum, V::load_partial(one + whole, rest), V::load_partial(row + whole, rest));
    }
    sums[i] = sum;
  }
  return fold_each(sums, [](V x, V y) { return Terms<kTerm, T>::merge(x, y); });
}

template <Term kTerm, class T>
OW_INLINE Vec<T> streamed_sums(const DistanceBlock<T>& block, const T* one, const T* row,
                               int64_t stride) {
  const Terms<kTerm, T> terms{block.twice_p};
  return block.prefetches_streams ? stream_rows<true>(terms, one, row, stride, block.features)
                                  : stream_rows<false>(terms, one, row, stride, block.features);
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

template <Term kTerm, class T>
OW_INLINE void write_sums(const DistanceBlock<T>& block, Vec<T> sums, T* out, int64_t step,
                          int count) {
  if (block.resume) sums = Terms<kTerm, T>::merge(sums, load_strided(out, step, count));
  store_strided(finished(sums, block.finish), out, step, count);
}

// The distances from each of `few` to the first kGroup of `many`, whose results lie `many_step`
// apart.
template <Term kTerm, class T>
OW_INLINE void group(const DistanceBlock<T>& block, Rows<T> few, int64_t few_step, Rows<T> many,
                     int64_t many_step, T* results, int64_t ahead) {
  using V = Vec<T>;
  const Terms<kTerm, T> terms{block.twice_p};
  const T* rows[kGroup<T>];
  locate_rows(many, 0, rows);
  for (int64_t row = 0; row < few.count; ++row) {
    V sums[kGroup<T>] = {};
    const T* one = few.data + row * few.stride;
    OW_UNROLLED
    for (int i = 0; i < kGroup<T>; i += kChains)
      add_rows(terms, one, rows + i, block.features, row ? 0 : ahead, sums + i);
    OW_UNROLLED
    for (int i = 0; i < kGroup<T>; i += V::lanes) {
      const int count = at_most(many.count - i, V::lanes);
      if (count <= 0) break;
      const V sum = fold_each(sums + i, [](V x, V y) { return Terms<kTerm, T>::merge(x, y); });
      write_sums<kTerm>(block, sum, results + row * few_step + i * many_step, many_step, count);
    }
  }
}

// A distance is the same either way round, so the groups come from whichever side is longer.
template <Term kTerm, class T>
void direct(const DistanceBlock<T>& block) {
  const bool swapped = block.a.count > block.b.count;
  const Rows<T> few = swapped ? block.b : block.a, many = swapped ? block.a : block.b;
  const int64_t few_step = swapped ? 1 : block.out_stride;
  const int64_t many_step = swapped ? block.out_stride : 1;
  const int64_t ahead = prefetch_distance(many, block.features, kGroup<T>);

  // With a whole line in each vector, one chain keeps up with memory, which then serves one stream
  // fastest.
  if constexpr (sizeof(Vec<T>) == kCacheLine && kTerm != Term::power) {
    static_assert(kGroup<T> == Vec<T>::lanes);
    const int64_t row_bytes = block.features * sizeof(T);
    if (ahead && row_bytes >= 128 && row_bytes * many.count >= kStreamedBytes) {
      for (int64_t first = 0; first < many.count; first += kGroup<T>) {
        const Rows<T> part{many.data + first * many.stride, many.count - first, many.stride};
        T* out = block.out + first * many_step;
        const int streamed = part.count >= kGroup<T>;
        if (streamed) {
          write_sums<kTerm>(block, streamed_sums<kTerm>(block, few.data, part.data, part.stride),
                            out, many_step, kGroup<T>);
        }
        if (few.count == streamed) continue;
        group<kTerm>(block, {few.data + streamed * few.stride, few.count - streamed, few.stride},
                     few_step, part, many_step, out + streamed * few_step, 0);
      }
      return;
    }
  }

  // Otherwise it serves several distant streams faster than one. So where the rows are long enough
  // to repay scattering the results, a group takes one from each of kGroup runs of rows.
  int64_t run = block.features * sizeof(T) >= 128 ? many.count / kGroup<T> : 0;
  if (run > 1) run = (run - 1) | 1;  // odd, so that the runs fall in different cache sets
  for (int64_t first = 0; first < many.count;) {
    const bool spread = first < run;
    const int64_t gap = spread ? run : 1;
    group<kTerm>(block, few, few_step,
                 {many.data + first * many.stride, many.count - first, gap * many.stride},
                 gap * many_step, block.out + first * many_step, spread ? 0 : ahead);
    first = !spread ? first + kGroup<T> : first + 1 < run ? first + 1 : run * kGroup<T>;
  }
}

}  // namespace ow::OW_ISA::distance
