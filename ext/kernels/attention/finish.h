#pragma once

#include "kernels/attention/masks.h"
#include "kernels/quantise/extremes.h"

namespace ow::attention::OW_ISA {

// Divides each query's weighted values by the sum of its weights, which is 0 if all keys are
// hidden.
inline void write_results(const Head& head, int64_t first, int count, const float* weighted,
                          int64_t stride, const float* sums) {
  const bool keyless = head.keys == 0;
  const Mending mending = head.mending;
  const int size = head.value_size;
  const int64_t y_stride = head.y.stride;
  ExtremesOf seen;
  typed(head.y.data, head.y.dtype, [&](auto* y) OW_INLINE_LAMBDA {
    y += first * y_stride;
    for (int query = 0; query < count; ++query, y += y_stride, weighted += stride) {
      const float sum = sums[query];
      const bool zeros =
          keyless ||
          (!(sum > 0) && (mending == Mending::nan || (mending == Mending::empty && sum == 0)));
      const V factor = V::broadcast(1 / sum);
      const auto result = [&](int at, int n) OW_INLINE_LAMBDA {
        const V value = zeros ? V::zero() : load_up_to(weighted + at, n) * factor;
        seen.meet(value);
        return value;
      };
      int at = 0;
      for (; at + kLanes <= size; at += kLanes) store_narrow(y + at, result(at, kLanes));
      if (at < size) store_narrow(y + at, result(at, size - at), size - at);
    }
  });
  if (head.extremes) seen.merge_into(*head.extremes);
}

// How many keys the queries before `end` can see.
OW_INLINE int64_t visible_keys(const Head& head, int64_t end) {
  const int64_t seen = end + head.masks.diagonal;
  return seen < 0 ? 0 : seen < head.keys ? seen : head.keys;
}

}  // namespace ow::attention::OW_ISA
