#include "kernels/gemm/integers.h"
#ifdef OW_TARGET_AVX512
#include "kernels/gemm/crossed_integers.h"
#endif

namespace ow::gemm::OW_ISA {

constinit const Method integers = integer_method<Codes>({Feature::OW_ISA});

#ifdef OW_TARGET_AVX512
constinit const Method crossed_integers = [] {
  Method method =
      integer_method<Codes>({Feature::OW_ISA, Feature::spare_adders}, &kCrossedCodeTiles);
  method.study = &kCrossedCodes;
  return method;
}();
#endif

}  // namespace ow::gemm::OW_ISA
