#include "kernels/peak.h"

#include "simd/simd.h"

namespace ow::OW_ISA {
namespace {

template <class T>
double multiply_add(int64_t rounds) {
  constexpr int kChains = kRegisters - 4;  // independent, to hide the latency
  volatile T opaque = T(0.5);
  const Vec<T> half = Vec<T>::broadcast(opaque);
  Vec<T> chains[kChains];
#pragma GCC unroll 32
  for (int i = 0; i < kChains; ++i) chains[i] = Vec<T>::broadcast(opaque + i);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) chains[i] = mul_add(chains[i], half, half);
  }
#pragma GCC unroll 32
  for (int i = 0; i < kChains; ++i) opaque = sum_lanes(chains[i]);
  return 2.0 * Vec<T>::lanes * kChains * rounds;
}

}  // namespace

constinit const PeakKernels peak_kernels{multiply_add<float>, multiply_add<double>};

}  // namespace ow::OW_ISA
