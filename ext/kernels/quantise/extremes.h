#pragma once

#include "kernels/quantise/quantise.h"
#include "simd/group.h"
#include "simd/half.h"
#include "simd/mask.h"
#include "simd/prefetch.h"

namespace ow::OW_ISA {

class ExtremesOf {
  using V = Vec<float>;
  static constexpr int kChains = 2;

 public:
  OW_INLINE void meet(V values, int chain = 0) {
    least_[chain] = lesser(values, least_[chain]);
    greatest_[chain] = greater(values, greatest_[chain]);
  }

  OW_INLINE void meet(const float* x, int64_t count) {
    int64_t at = 0;
    for (; at + kChains * V::lanes <= count; at += kChains * V::lanes) {
      read_ahead<kChains * sizeof(V)>(x + at);
      OW_UNROLLED
      for (int i = 0; i < kChains; ++i) meet(V::load(x + at + i * V::lanes), i);
    }
    for (; at < count; at += V::lanes) meet(load_up_to(x + at, count - at));
  }

  OW_INLINE void merge_into(Extremes& shared) const {
    raise(shared.below, max_lanes(abs(lesser(least_[0], least_[1]))));
    raise(shared.above, max_lanes(greater(greatest_[0], greatest_[1])));
  }

 private:
  OW_INLINE static void raise(float& shared, float value) {
    float before;
    __atomic_load(&shared, &before, __ATOMIC_RELAXED);
    while (before < value && !__atomic_compare_exchange(&shared, &before, &value, true,
                                                        __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
  }

  V least_[kChains] = {}, greatest_[kChains] = {};
};

}  // namespace ow::OW_ISA
