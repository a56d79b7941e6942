// A row of the table that rounds A and B to bfloat16, and multiplies pairs of them.
#pragma once

#include "kernels/gemm/pack.h"
#include "kernels/gemm/tiles.h"

namespace ow::gemm::OW_ISA {

template <class A, class B>
constexpr Method paired(Features needs, const Tiles* tiles) {
  const PanelFormat format{DType::bf16, 2, pack_panels<Pairs, B>, tiles};
  return {.a = kDTypeOf<A>,
          .b = kDTypeOf<B>,
          .needs = needs,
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

}  // namespace ow::gemm::OW_ISA
