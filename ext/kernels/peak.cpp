#include "kernels/peak.h"

#include "kernels/peak_loop.h"

namespace ow::OW_ISA {
namespace {

template <class T>
double multiply_add(int64_t rounds) {
  return peak_loop<T>(rounds,
                      [](Vec<T> sum, Vec<T> x) OW_INLINE_LAMBDA { return mul_add(sum, x, x); });
}

}  // namespace

#ifdef OW_TARGET_AVX512
double multiply_add_crossed(int64_t rounds) { return 1.5 * multiply_add<float>(rounds); }
#elif defined(OW_TARGET_AVX2)
double multiply_add_crossed(int64_t rounds) { return 4 * multiply_add<float>(rounds) / 3; }
#endif

constinit const PeakKernels peak_kernels{multiply_add<float>, multiply_add<double>,
                                         [](int64_t rounds) { return peak_of_codes(rounds); }};

}  // namespace ow::OW_ISA
