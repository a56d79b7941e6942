#pragma once

#include <algorithm>

#include "runtime/tensor.h"

namespace ow::attention {

// Where each sequence lies among the packed tokens, and each token in its sequence.
struct Packing {
  int64_t* starts;
  int32_t* positions;
  int64_t longest = 0;

  static size_t bytes(const Shape& live) {
    return (live[0] + 1) * sizeof(int64_t) + live.elements() * sizeof(int32_t);
  }
  Packing(const Tensor& live, void* space)
      : starts(static_cast<int64_t*>(space)),
        positions(reinterpret_cast<int32_t*>(starts + live.shape[0] + 1)) {
    const uint8_t* flag = live.as<uint8_t>();
    int64_t count = starts[0] = 0;
    for (int64_t batch = 0; batch < live.shape[0]; starts[++batch] = count) {
      for (int32_t at = 0; at < live.shape[1]; ++at) {
        if (*flag++) positions[count++] = at;
      }
      longest = std::max(longest, count - starts[batch]);
    }
  }
};

}  // namespace ow::attention
