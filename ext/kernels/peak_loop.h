#pragma once

#include <cstdint>

#include "simd/codes.h"

namespace ow::OW_ISA {

// step(sum, x) is one multiply-add in each lane.
template <class T, class Step>
OW_INLINE double peak_loop(int64_t rounds, const Step& step) {
  constexpr int kChains = kRegisters - 4;  // independent, to hide the latency
  volatile T opaque = T(0.5);
  const Vec<T> half = Vec<T>::broadcast(opaque);
  Vec<T> chains[kChains];
  OW_UNROLLED
  for (int i = 0; i < kChains; ++i) chains[i] = Vec<T>::broadcast(opaque + i);
  for (int64_t round = 0; round < rounds; ++round) {
    OW_UNROLLED
    for (int i = 0; i < kChains; ++i) chains[i] = step(chains[i], half);
  }
  OW_UNROLLED
  for (int i = 0; i < kChains; ++i) opaque = sum_lanes(chains[i]);
  return 2.0 * Vec<T>::lanes * kChains * rounds;
}

OW_INLINE double peak_of_codes(int64_t rounds) {
#ifdef OW_HAS_SMALL_CODES
  using Form = ShortSums;
#else
  using Form = Codes;
#endif
  return Form::kDepth * peak_loop<float>(rounds, [](Vec<float> sum, Vec<float> x) OW_INLINE_LAMBDA {
#ifdef OW_TARGET_NEON
           return Form::multiply_add(x.raw[0], sum, sum);
#else
    return Form::multiply_add(x, x, sum);
#endif
         });
}

}  // namespace ow::OW_ISA
