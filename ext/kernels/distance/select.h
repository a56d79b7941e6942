// Finds the few distances in a row that could be among the nearest.
#pragma once

#include "kernels/distance/terms.h"

namespace ow::OW_ISA::distance {

template <class T>
int find_below(const T* values, int count, T bound, int32_t* positions) {
  using V = Vec<T>;
  constexpr int kRun = V::lanes < 8 ? 8 * V::lanes : 64;
  const V bounds = V::broadcast(bound);
  int found = 0;
  const auto list = [&](int first, uint64_t mask) {
    for (; mask; mask &= mask - 1) positions[found++] = first + __builtin_ctzll(mask);
  };
  int first = 0;
  for (; first + kRun <= count; first += kRun) {
    V least = bounds;
    OW_UNROLLED
    for (int i = 0; i < kRun; i += V::lanes) least = lesser(V::load(values + first + i), least);
    if (!below_or_nan(least, bounds)) continue;
    uint64_t mask = 0;
    OW_UNROLLED
    for (int i = 0; i < kRun; i += V::lanes) {
      mask |= uint64_t{below_or_nan(V::load(values + first + i), bounds)} << i;
    }
    list(first, mask);
  }
  uint64_t mask = 0;
  for (int i = 0; first + i < count; i += V::lanes) {
    const int rest = at_most(count - first - i, V::lanes);
    const uint64_t lanes = below_or_nan(V::load_partial(values + first + i, rest), bounds);
    mask |= (lanes & ((1u << rest) - 1)) << i;
  }
  list(first, mask);
  return found;
}

// Deals the values into about 2k piles. The k-th smallest of the piles' minima has k values at or
// below it, and seldom many more.
template <class T>
T bound_smallest(const T* values, int count, int64_t k) {
  using V = Vec<T>;
  constexpr int kStep = 16, kMostPiles = 256;
  const T infinity = __builtin_inff();
  const int64_t piles = (2 * k + kStep - 1) / kStep * kStep;
  if (piles > kMostPiles || 2 * piles > count) return infinity;

  T minima[kMostPiles];
  for (int pile = 0; pile < piles; pile += kStep) {
    V least[kStep / V::lanes];
    OW_UNROLLED
    for (V& lanes : least) lanes = V::broadcast(infinity);
    for (int first = pile; first + kStep <= count; first += piles) {
      OW_UNROLLED
      for (int i = 0; i < kStep / V::lanes; ++i)
        least[i] = lesser(V::load(values + first + i * V::lanes), least[i]);
    }
    OW_UNROLLED
    for (int i = 0; i < kStep / V::lanes; ++i) least[i].store(minima + pile + i * V::lanes);
  }

  // The largest minimum that has fewer than k below it. Counting has no branch to mispredict.
  T bound = -infinity;
  for (int pile = 0; pile < piles; ++pile) {
    const V candidate = V::broadcast(minima[pile]);
    int below = 0;
    for (int first = 0; first < piles; first += kStep) {
      OW_UNROLLED
      for (int i = 0; i < kStep; i += V::lanes)
        below += __builtin_popcount(below_or_nan(V::load(minima + first + i), candidate));
    }
    const T choices[] = {-infinity, minima[pile]};
    bound = bound > choices[below < k] ? bound : choices[below < k];
  }
  return bound;
}

}  // namespace ow::OW_ISA::distance
