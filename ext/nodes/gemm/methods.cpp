#include "nodes/gemm/methods.h"

#include <string>

#include "runtime/errors.h"

namespace ow::gemm {

Methods::Methods(Target target, bool may_round) {
  const auto offer = [&](const MethodTable& table) {
    for (const Method* method = table.rows; method != table.rows + table.count; ++method) {
      if (target.features.contains(method->needs) && (may_round || !method->rounds)) {
        usable_.push_back(method);
      }
    }
  };
#ifdef OW_BUILT_AVX512_BF16
  if (target.isa == Isa::avx512) offer(avx512_bf16::paired_methods);
#endif
  offer(gemm_kernels_for(target.isa).methods);
}

const Method& Methods::find(DType a, DType b) const {
  for (const Method* method : usable_) {
    if (method->a == a && method->b == b) return *method;
  }
  throw TypeError(std::string("no kernel multiplies ") + long_name(a) + " by " + long_name(b));
}

}  // namespace ow::gemm
