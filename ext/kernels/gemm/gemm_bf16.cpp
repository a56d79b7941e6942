#include "kernels/gemm/paired.h"

namespace ow::gemm::OW_ISA {
namespace {

template <class A, class B>
constexpr Method on_vectors() {
  return paired<A, B>({Feature::avx512_bf16}, &kPanelTiles<PlainPanel<float, Pairs>>);
}

constexpr Method kMethods[] = {on_vectors<BFloat16, BFloat16>(), on_vectors<float, BFloat16>(),
                               on_vectors<BFloat16, float>(), on_vectors<float, float>()};

}  // namespace

constinit const MethodTable paired_methods{kMethods, sizeof kMethods / sizeof(Method)};

}  // namespace ow::gemm::OW_ISA
