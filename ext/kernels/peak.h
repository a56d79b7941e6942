// A bare multiply-add loop: the limit that benchmarks state a kernel's share of.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"
#include "runtime/dtype.h"

namespace ow {

// Each runs that many rounds and returns how many floating-point operations it did.
struct PeakKernels {
  double (*f32)(int64_t rounds);
  double (*f64)(int64_t rounds);
};

OW_DECLARE_KERNELS(PeakKernels, peak_kernels)

namespace avx512_bf16 {
double multiply_add_pairs(int64_t rounds);
}

// The loop in the instructions that products of that type use. Half types usually widen.
inline auto peak_loop_for(Target target, DType dtype) {
#ifdef OW_BUILT_AVX512_BF16
  if (dtype == DType::bf16 && target.features.contains({Feature::avx512_bf16})) {
    return &avx512_bf16::multiply_add_pairs;
  }
#endif
  const PeakKernels& kernels = peak_kernels_for(target.isa);
  return dtype == DType::f64 ? kernels.f64 : kernels.f32;
}

}  // namespace ow
