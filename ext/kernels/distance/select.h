// Finds the few distances in a row that could be among the nearest.
#pragma once

#include "kernels/distance/terms.h"

namespace ow::OW_ISA::distance {

template <class T>
int find_below(const T* values, int count, T bound, int32_t* positions) {
  using V = Vec<T>;
  constexpr int kRun = 4 * V::lanes;
  const V bounds = V::broadcast(bound);
  int found = 0;
  const auto list = [&](int first, uint64_t mask) {
    for (; mask; mask &= mask - 1) positions[found++] = first + __builtin_ctzll(mask);
  };
  int first = 0;
  for (; first + kRun <= count; first += kRun) {
    uint64_t mask = 0;
    OW_UNROLL
    for (int i = 0; i < kRun; i += V::lanes) {
      mask |= uint64_t{below_or_nan(V::load(values + first + i), bounds)} << i;
    }
    list(first, mask);
  }
  for (; first < count; first += V::lanes) {
    const int rest = at_most(count - first, V::lanes);
    list(first, below_or_nan(V::load_partial(values + first, rest), bounds) & ((1u << rest) - 1));
  }
  return found;
}

}  // namespace ow::OW_ISA::distance
