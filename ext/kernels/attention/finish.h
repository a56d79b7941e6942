#pragma once

#include "kernels/attention/masks.h"

namespace ow::attention::OW_ISA {

// Divides a query's weighted values by the sum of its weights, which is 0 if all keys are hidden.
inline void write_result(const Head& head, int64_t query, const float* weighted, float sum) {
  const bool zeros = head.keys == 0 || (head.mending == Mending::empty && sum == 0) ||
                     (head.mending == Mending::nan && !(sum > 0));
  const V factor = V::broadcast(1 / sum);
  const int size = head.value_size;
  typed(head.y.data, head.y.dtype, [&](auto* y) OW_INLINE_LAMBDA {
    y += query * head.y.stride;
    const auto result = [&](int at) OW_INLINE_LAMBDA {
      return zeros ? V::zero() : V::load(weighted + at) * factor;
    };
    int at = 0;
    for (; at + kLanes <= size; at += kLanes) store_narrow(y + at, result(at));
    if (at < size) store_narrow(y + at, result(at), size - at);
  });
}

// How many keys the queries before `end` can see.
OW_INLINE int64_t visible_keys(const Head& head, int64_t end) {
  const int64_t seen = end + head.masks.diagonal;
  return seen < 0 ? 0 : seen < head.keys ? seen : head.keys;
}

}  // namespace ow::attention::OW_ISA
