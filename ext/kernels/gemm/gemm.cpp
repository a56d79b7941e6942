#include "kernels/gemm/dequantise.h"
#include "kernels/gemm/integers.h"
#include "kernels/gemm/pack.h"
#include "kernels/gemm/tiles.h"
#ifdef OW_HAS_SMALL_CODES
#include "kernels/gemm/runs.h"
#endif
#if defined(OW_TARGET_AVX2) || defined(OW_TARGET_AVX512)
#include "kernels/gemm/crossed_floats.h"
#endif

namespace ow::gemm::OW_ISA {
namespace {

template <class Stored>
constexpr PanelFormat kWidened{DType::f32, 1, pack_panels<Singles, Stored>,
                               &kPanelTiles<PlainPanel<float>>};

// Tall tiles share each widened vector between so many rows that a copy saves little.
template <class Panel>
constexpr const Tiles* kWiden = [] {
  if constexpr (kTileRows <= 6)
    return &kWideningTiles<Panel>;
  else
    return nullptr;
}();

template <class Stored>
constexpr PanelFormat kKept = kWidened<Stored>;
template <>
constexpr PanelFormat kKept<Float16>{DType::f16, 1, pack_panels<Singles, Float16, Float16>,
                                     &kPanelTiles<PlainPanel<Float16>>,
                                     kWiden<PlainPanel<Float16>>};
// The same panels as the paired methods', since weights are packed before the type of A is known.
template <>
constexpr PanelFormat kKept<BFloat16>{DType::bf16, 2, pack_panels<Pairs, BFloat16>,
                                      &kPanelTiles<SplitPairsPanel>, kWiden<SplitPairsPanel>};

// Widens both operands as it reads them, and multiplies in float32.
template <class A, class B>
constexpr Method widening() {
  return {.a = kDTypeOf<A>,
          .b = kDTypeOf<B>,
          .needs = {},
          .rounds = false,
          .named = kDTypeOf<B>,
          .accumulator = DType::f32,
          .blocking = {.panel_depth = 1024, .repack_depth = kMostRepackDepth, .most_rows = 384},
          .depth_per_word = 1,
          .pack_rows = pack_rows<Singles, A>,
          .kept = kKept<B>,
          .transient = kWidened<B>,
          .in_place = &kPanelTiles<PlainPanel<B>>,
          .dots = &kDotTiles<Singles, B>};
}

constexpr Method kMethods[] = {
    widening<float, float>(),    widening<Float16, Float16>(), widening<BFloat16, BFloat16>(),
    widening<float, Float16>(),  widening<float, BFloat16>(),  widening<Float16, float>(),
    widening<BFloat16, float>(),
};
constexpr Method kIntegers = integer_method<Codes>({});
#ifdef OW_HAS_SMALL_CODES
constexpr Method kSmall = integer_method<SmallCodes>({});
constexpr const Method *kSmallIntegers = &kSmall, *kIntegersInRuns = &kRunMethod;
#else
constexpr const Method *kSmallIntegers = nullptr, *kIntegersInRuns = nullptr;
constexpr decltype(GemmKernels::has_small_pairs) has_small_pairs = nullptr;
#endif

}  // namespace

#if defined(OW_TARGET_AVX2) || defined(OW_TARGET_AVX512)
constexpr Method kCrossed[] = {
    crossing<float, PlainPanel<float>>(widening<float, float>()),
    crossing<float, PlainPanel<Float16>>(widening<float, Float16>()),
    crossing<float, SplitPairsPanel>(widening<float, BFloat16>()),
    crossing<Float16, PlainPanel<Float16>>(widening<Float16, Float16>()),
};
static_assert(kCrossed[0].blocking.panel_depth <= kMostCopiedDepth);
constinit const MethodTable crossed_methods{kCrossed, sizeof kCrossed / sizeof(Method)};
#endif

constinit const GemmKernels gemm_kernels{kPanelColumns,
                                         kCacheBytes,
                                         {finish<float>, finish<Float16>, finish<BFloat16>,
                                          finish<float, BFloat16>, finish_integers, finish_biased},
                                         {kMethods, sizeof kMethods / sizeof(Method)},
                                         &kIntegers,
                                         kSmallIntegers,
                                         has_small_pairs,
                                         kIntegersInRuns};

}  // namespace ow::gemm::OW_ISA
