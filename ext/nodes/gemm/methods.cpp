#include "nodes/gemm/methods.h"

#include <string>

#include "runtime/errors.h"

namespace ow::gemm {

Methods::Methods(Target target, bool may_round) {
  const auto offer = [&](const MethodTable& table) {
    for (const Method* method = table.rows; method != table.rows + table.count; ++method) {
      if (target.features.contains(method->needs) && (may_round || !method->rounds)) {
        (method->pieces > 1 ? in_pieces_ : method->study ? crossed_ : usable_).push_back(method);
      }
    }
  };
#ifdef OW_BUILT_AVX512_BF16
  offer(avx512_bf16::matrix_methods);
  offer(avx512_bf16::paired_methods);
  offer(avx512_bf16::piece_methods);
#endif
  OW_IF_AVX2(if (target.isa == Isa::avx2) offer(avx2::crossed_methods);)
  OW_IF_AVX512(if (target.isa == Isa::avx512) offer(avx512::crossed_methods);)
  offer(gemm_kernels_for(target.isa).methods);
}

const Method& Methods::find(DType a, DType b) const {
  for (const Method* method : usable_) {
    if (method->a == a && method->b == b) return *method;
  }
  throw TypeError(std::string("no kernel multiplies ") + long_name(a) + " by " + long_name(b));
}

const Method* Methods::twin(const std::vector<const Method*>& among, const Method& plain) {
  for (const Method* method : among) {
    if (method->a == plain.a && method->b == plain.b && !plain.rounds) return method;
  }
  return nullptr;
}

const Method& integer_method_for(Target target) {
#ifdef OW_BUILT_AVX512_BF16
  if (target.features.contains(avx512_bf16::matrix_integers.needs))
    return avx512_bf16::matrix_integers;
#endif
  return vector_integer_method_for(target);
}

const Method& vector_integer_method_for(Target target) {
  const std::initializer_list<std::pair<Isa, const Method*>> dots = {
      OW_IF_AVX2({Isa::avx2, &avx_vnni::integers}, ) OW_IF_AVX512(
          {Isa::avx512, &avx512_vnni::integers}, ) OW_IF_NEON({Isa::neon, &neon_dot::integers}, )};
  for (const auto& [isa, method] : dots) {
    if (isa == target.isa && target.features.contains(method->needs)) return *method;
  }
  return *gemm_kernels_for(target.isa).integers;
}

const Method* studious_integer_method_for(Target target) {
  const Method* plain = &integer_method_for(target);
#ifdef OW_BUILT_AVX512
  const Method& crossed = avx512_vnni::crossed_integers;
  if (plain == &avx512_vnni::integers && target.features.contains(crossed.needs)) return &crossed;
#endif
  const GemmKernels& kernels = gemm_kernels_for(target.isa);
  return plain == kernels.integers ? kernels.integers_in_runs : nullptr;
}

}  // namespace ow::gemm
