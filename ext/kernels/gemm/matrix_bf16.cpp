// The rows of the table that run on AMX.
#include "kernels/gemm/integers.h"
#include "kernels/gemm/paired.h"
#include "kernels/gemm/pieces.h"

namespace ow::gemm::OW_ISA {
namespace {

template <class A, class B>
constexpr Method on_pairs() {
  return paired<A, B>({Feature::avx512_bf16, Feature::amx},
                      &kMatrixTiles<MatrixForm<Pairs, false>>);
}

// From the panels that widening() keeps.
template <class A, class B, class Panel>
constexpr Method in_pieces() {
  constexpr const Tiles* tiles = &kMatrixTiles<Pieces>;
  return {.a = kDTypeOf<A>,
          .b = kDTypeOf<B>,
          .needs = {Feature::amx},
          .rounds = false,
          .named = kDTypeOf<B>,
          .accumulator = DType::f32,
          .blocking = {.panel_depth = 0, .repack_depth = kMostPiecesDepth, .most_rows = 512},
          .depth_per_word = Pieces::kDepth,
          .pack_rows = cut_rows<A>,
          .kept = {kDTypeOf<B>, Panel::kParts, nullptr, tiles},
          .transient = {DType::bf16, Pieces::kChunkDepth, nullptr, tiles},
          .in_place = nullptr,
          .dots = nullptr,
          .pieces = Pieces::kPieces,
          .cut = cut_panel<Panel>};
}

constexpr Method kPaired[] = {on_pairs<BFloat16, BFloat16>(), on_pairs<float, BFloat16>(),
                              on_pairs<BFloat16, float>(), on_pairs<float, float>()};
constexpr Method kInPieces[] = {in_pieces<float, float, PlainPanel<float>>(),
                                in_pieces<Float16, Float16, PlainPanel<Float16>>(),
                                in_pieces<float, Float16, PlainPanel<Float16>>(),
                                in_pieces<float, BFloat16, SplitPairsPanel>()};

using Quads = CodeForm<4, uint8_t>;

}  // namespace

constinit const MethodTable matrix_methods{kPaired, sizeof kPaired / sizeof(Method)};
constinit const MethodTable piece_methods{kInPieces, sizeof kInPieces / sizeof(Method)};
constinit const Method matrix_integers =
    integer_method<Quads>({Feature::amx}, &kMatrixTiles<MatrixForm<Quads, true>>);

}  // namespace ow::gemm::OW_ISA
