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
  double (*i8)(int64_t rounds);
};

OW_DECLARE_KERNELS(PeakKernels, peak_kernels)

namespace avx512_bf16 {
double multiply_add_pairs(int64_t rounds);
}

namespace avx_vnni {
double multiply_add_codes(int64_t rounds);
}
namespace avx512_vnni {
double multiply_add_codes(int64_t rounds);
}
namespace neon_dot {
double multiply_add_codes(int64_t rounds);
}

// The loop in the instructions that products of that type use. Half types usually widen.
inline auto peak_loop_for(Target target, DType dtype) {
#ifdef OW_BUILT_AVX512_BF16
  if (dtype == DType::bf16 && target.features.contains({Feature::avx512_bf16})) {
    return &avx512_bf16::multiply_add_pairs;
  }
#endif
  const PeakKernels& kernels = peak_kernels_for(target.isa);
  if (dtype == DType::i8) {
    [[maybe_unused]] const auto has = [&](Isa isa, Feature feature) {
      return target.isa == isa && target.features.contains({feature});
    };
    OW_IF_AVX2(if (has(Isa::avx2, Feature::avx_vnni)) return &avx_vnni::multiply_add_codes;)
    OW_IF_AVX512(
        if (has(Isa::avx512, Feature::avx512_vnni)) return &avx512_vnni::multiply_add_codes;)
    OW_IF_NEON(if (has(Isa::neon, Feature::neon_dot)) return &neon_dot::multiply_add_codes;)
    return kernels.i8;
  }
  return dtype == DType::f64 ? kernels.f64 : kernels.f32;
}

}  // namespace ow
