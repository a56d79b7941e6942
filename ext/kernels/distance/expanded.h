// Squared distances as |x|² + |y|² - 2 x·y, of centred rows. See
// nodes/distance/plain_expansion.cpp.
#pragma once

#include "kernels/distance/terms.h"

namespace ow::OW_ISA::distance {

// Of each feature, the row's value that is nearest to the mean. Unlike the mean itself, it leaves
// whole numbers whole, so that their distances stay exact. The rows come in fours.
template <class T>
void find_centre(Rows<T> rows, int64_t features, T* centre) {
  using V = Vec<T>;
  for (int64_t n = 0; n < features; n += V::lanes) {
    const int count = at_most(features - n, V::lanes);
    const auto load = [&](int64_t row) OW_INLINE_LAMBDA {
      return load_up_to(rows.data + row * rows.stride + n, count);
    };
    V sum = V::zero();
    for (int64_t row = 0; row < rows.count; row += 4)
      sum = sum + ((load(row) + load(row + 1)) + (load(row + 2) + load(row + 3)));
    const V mean = sum / V::broadcast(rows.count);
    V best = load(0), least = abs(best - mean);
    for (int64_t row = 1; row < rows.count; ++row) {
      const V value = load(row), gap = abs(value - mean);
      best = select(less(gap, least), value, best);
      least = lesser(gap, least);
    }
    best.store_partial(centre + n, count);
  }
}

template <bool kMeasures, int kRows, class T>
OW_INLINE void centre_together(Rows<T> rows, int64_t first, int64_t features, const T* centre,
                               T* out, RowSizes<T> sizes) {
  using V = Vec<T>;
  const T* source = rows.data + first * rows.stride;
  const int64_t ahead = prefetch_distance(rows, features, kRows);
  const int64_t out_stride = centred_stride(features);
  out += first * out_stride;
  V squares[kRows], partial_sums[kRows];
  OW_UNROLLED
  for (int r = 0; r < kRows; ++r) squares[r] = partial_sums[r] = V::zero();
  const auto step = [&](int64_t n, int count) OW_INLINE_LAMBDA {
    const V middle = load_up_to(centre + n, count);
    read_ahead<kRows * sizeof(V)>(source, ahead + n * kRows * sizeof(T));
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) {
      const V x = load_up_to(source + r * rows.stride + n, count) - middle;
      x.store(out + r * out_stride + n);
      if (!kMeasures) continue;
      squares[r] = mul_add(x, x, squares[r]);
      partial_sums[r] = partial_sums[r] + squares[r];
    }
  };
  int64_t n = 0;
  for (; n + V::lanes <= features; n += V::lanes) step(n, V::lanes);
  if (n < features) step(n, features % V::lanes);
  OW_UNROLLED
  for (int r = 0; kMeasures && r < kRows; ++r) {
    // A feature lies in the partial sums of the later vectors, and not in the last one's padding.
    const T earlier = sizes.squares[first + r], square = sum_lanes(squares[r]);
    const T weighted =
        sum_lanes(partial_sums[r]) * V::lanes - square * (-features & (V::lanes - 1));
    sizes.limits[first + r] += earlier * features + weighted;
    sizes.squares[first + r] = earlier + square;
  }
}

template <class T>
void centre_rows(Rows<T> rows, int64_t features, const T* centre, T* out, RowSizes<T> sizes) {
  constexpr int kRows = 3;  // whose sums hide each other's latency
  int64_t row = 0;
  for (; sizes.squares && row + kRows <= rows.count; row += kRows)
    centre_together<true, kRows>(rows, row, features, centre, out, sizes);
  for (; row < rows.count; ++row) {
    sizes.squares ? centre_together<true, 1>(rows, row, features, centre, out, sizes)
                  : centre_together<false, 1>(rows, row, features, centre, out, sizes);
  }
}

// Turns some of one row's products into distances, and appends the places of those in doubt.
template <Finish kFinish, int kVectors, class T>
OW_INLINE int32_t* combine_vectors(const Vec<T> (&products)[kVectors], int lanes, Vec<T> own_square,
                                   Vec<T> own_limit, RowSizes<T> columns, T* out, int32_t place,
                                   int32_t* doubtful) {
  using V = Vec<T>;
  Mask<T> sure[kVectors], all_sure;
  OW_UNROLLED
  for (int v = 0; v < kVectors; ++v) {
    const V squares = own_square + load_up_to(columns.squares + v * V::lanes, lanes);
    const V sum = mul_add(products[v], V::broadcast(-2), squares);
    sure[v] = less(own_limit + load_up_to(columns.limits + v * V::lanes, lanes), sum);
    all_sure = v ? all_sure & sure[v] : sure[v];
    finished(sum, kFinish).store_partial(out + v * V::lanes, lanes);
  }
  if (all_sure.all()) [[likely]]
    return doubtful;
  uint64_t bits = 0;
  OW_UNROLLED
  for (int v = 0; v < kVectors; ++v)
    bits |= uint64_t{(~sure[v] & Mask<T>::first(lanes)).bits()} << v * V::lanes;
  for (; bits; bits &= bits - 1) *doubtful++ = place + __builtin_ctzll(bits);
  return doubtful;
}

// In a pass of its own: within the product's tiles, this work takes longer, for want of registers.
template <Finish kFinish, class T>
int32_t* combine_as(const DistanceBlock<T>& block, RowSizes<T> a_sizes, RowSizes<T> b_sizes,
                    int32_t* doubtful) {
  using V = Vec<T>;
  const int64_t rows = block.a.count, count = block.b.count, stride = block.out_stride;
  T* values = block.out;
  for (int64_t row = 0; row < rows; ++row, values += stride) {
    const V own_square = V::broadcast(a_sizes.squares[row]);
    const V own_limit = V::broadcast(a_sizes.limits[row]);
    const auto step = [&]<int kVectors>(int64_t first, int lanes) OW_INLINE_LAMBDA {
      V products[kVectors];
      OW_UNROLLED
      for (int v = 0; v < kVectors; ++v)
        products[v] = load_up_to(values + first + v * V::lanes, lanes);
      doubtful =
          combine_vectors<kFinish>(products, lanes, own_square, own_limit, b_sizes.from(first),
                                   values + first, place_of(row, first), doubtful);
    };
    int64_t first = 0;
    for (; first + 4 * V::lanes <= count; first += 4 * V::lanes)
      step.template operator()<4>(first, V::lanes);
    for (; first < count; first += V::lanes)
      step.template operator()<1>(first, at_most(count - first, V::lanes));
  }
  return doubtful;
}

template <class T>
int32_t* combine(const DistanceBlock<T>& block, RowSizes<T> a_sizes, RowSizes<T> b_sizes,
                 int32_t* doubtful) {
  const auto run = block.finish == Finish::root   ? combine_as<Finish::root, T>
                   : block.finish == Finish::half ? combine_as<Finish::half, T>
                                                  : combine_as<Finish::none, T>;
  return run(block, a_sizes, b_sizes, doubtful);
}

template <class T>
T one_pair(const T* a, const T* b, int64_t features, Finish finish) {
  using V = Vec<T>;
  constexpr int kSums = 4;
  const Terms<Term::square, T> terms{};
  V sums[kSums] = {};
  int64_t n = 0;
  for (; n + kSums * V::lanes <= features; n += kSums * V::lanes) {
    OW_UNROLLED
    for (int i = 0; i < kSums; ++i)
      sums[i] = terms.add(sums[i], V::load(a + n + i * V::lanes), V::load(b + n + i * V::lanes));
  }
  V sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  for (; n + V::lanes <= features; n += V::lanes)
    sum = terms.add(sum, V::load(a + n), V::load(b + n));
  if (const int rest = features - n)
    sum = terms.add(sum, V::load_partial(a + n, rest), V::load_partial(b + n, rest));
  T distance;
  finished(V::broadcast(sum_lanes(sum)), finish).store_partial(&distance, 1);
  return distance;
}

}  // namespace ow::OW_ISA::distance
