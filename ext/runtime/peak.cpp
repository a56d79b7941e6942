#include "runtime/peak.h"

#include "kernels/peak.h"

namespace ow {

PeakLoop peak_loop_for(Target target, DType dtype, [[maybe_unused]] bool with_weights) {
#ifdef OW_BUILT_AVX512_BF16
  if (target.features.contains({Feature::amx})) {
    if (dtype == DType::bf16) return &avx512_bf16::multiply_add_pair_matrices;
    if (dtype == DType::i8) return &avx512_bf16::multiply_add_code_matrices;
    if (with_weights && dtype != DType::f64) return &avx512_bf16::multiply_add_pieces;
  }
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
  if (dtype == DType::f64) return kernels.f64;
  if (with_weights && target.features.contains({Feature::spare_adders})) {
    OW_IF_AVX2(if (target.isa == Isa::avx2) return &avx2::multiply_add_crossed;)
    OW_IF_AVX512(return &avx512::multiply_add_crossed;)
  }
  return kernels.f32;
}

}  // namespace ow
