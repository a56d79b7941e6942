#include "kernels/gemm/pack.h"
#include "kernels/gemm/tiles.h"

namespace ow::gemm::OW_ISA {
namespace {

void pair_rows(const Operand& a, int rows, int depth, float* packed) {
  (a.dtype == DType::f32 ? pack_rows<Pairs, float> : pack_rows<Pairs, BFloat16>)(a, rows, depth,
                                                                                 packed);
}

template <class Stored>
constexpr Method method() {
  constexpr PanelFormat format{2, 2, pack_panels<Pairs, Stored>,
                               &kPanelTiles<PlainPanel<float, Pairs>>};
  return {2, pair_rows, format, format, nullptr, &kDotTiles<Pairs, Stored>};
}

}  // namespace

constinit const Method paired_f32 = method<float>();
constinit const Method paired_bf16 = method<BFloat16>();

}  // namespace ow::gemm::OW_ISA
