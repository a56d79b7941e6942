#include "kernels/gemm/epilogue.h"
#include "kernels/gemm/pack.h"
#include "kernels/gemm/tiles.h"

namespace ow::gemm::OW_ISA {
namespace {

template <class Visit>
void with_type(DType dtype, const Visit& visit) {
  if (dtype == DType::f32) return visit(float{});
  if (dtype == DType::f16) return visit(Float16{});
  visit(BFloat16{});
}

void widen_rows(const Operand& a, int rows, int depth, float* packed) {
  with_type(a.dtype,
            [&]<class Stored>(Stored) { pack_rows<Singles, Stored>(a, rows, depth, packed); });
}

void finish(const Epilogue& epilogue, const float* sums, int64_t stride, int rows, int columns) {
  with_type(epilogue.dtype, [&]<class Stored>(Stored) {
    (epilogue.gelu ? finish_strip<Stored, true>
                   : finish_strip<Stored, false>)(epilogue, sums, stride, rows, columns);
  });
}

template <class Stored>
constexpr PanelFormat kWidened{4, 1, pack_panels<Singles, Stored>, &kPanelTiles<PlainPanel<float>>};
constexpr PanelFormat kFloat16{2, 1, pack_panels<Singles, Float16, Float16>,
                               &kPanelTiles<PlainPanel<Float16>>};
// The same panels as avx512_bf16's, since weights are packed before the type of A is known.
constexpr PanelFormat kBFloat16{2, 2, pack_panels<Pairs, BFloat16>, &kPanelTiles<SplitPairsPanel>};

template <class Stored>
constexpr Method method(PanelFormat kept) {
  return {1,
          widen_rows,
          kept,
          kWidened<Stored>,
          &kPanelTiles<PlainPanel<Stored>>,
          &kDotTiles<Singles, Stored>};
}

}  // namespace

constinit const GemmKernels gemm_kernels{kPanelColumns,
                                         kCacheBytes,
                                         finish,
                                         method<float>(kWidened<float>),
                                         method<Float16>(kFloat16),
                                         method<BFloat16>(kBFloat16)};

}  // namespace ow::gemm::OW_ISA
