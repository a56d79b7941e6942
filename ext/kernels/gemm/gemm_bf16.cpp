#include "kernels/gemm/pack.h"
#include "kernels/gemm/tiles.h"

namespace ow::gemm::OW_ISA {
namespace {

template <class A, class B>
constexpr Method paired() {
  constexpr PanelFormat format{DType::bf16, 2, pack_panels<Pairs, B>,
                               &kPanelTiles<PlainPanel<float, Pairs>>};
  return {.a = kDTypeOf<A>,
          .b = kDTypeOf<B>,
          .needs = {Feature::avx512_bf16},
          .rounds = !Half<A> || !Half<B>,
          .named = DType::bf16,
          .accumulator = DType::f32,
          .blocking = {.panel_depth = 2048, .repack_depth = kMostRepackDepth, .most_rows = 384},
          .depth_per_word = 2,
          .pack_rows = pack_rows<Pairs, A>,
          .kept = format,
          .transient = format,
          .in_place = nullptr,
          .dots = &kDotTiles<Pairs, B>};
}

constexpr Method kMethods[] = {paired<BFloat16, BFloat16>(), paired<float, BFloat16>(),
                               paired<BFloat16, float>(), paired<float, float>()};

}  // namespace

constinit const MethodTable paired_methods{kMethods, sizeof kMethods / sizeof(Method)};

}  // namespace ow::gemm::OW_ISA
