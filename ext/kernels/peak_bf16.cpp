#include "kernels/peak.h"
#include "kernels/peak_loop.h"
#include "simd/pairs.h"

namespace ow::OW_ISA {

double multiply_add_pairs(int64_t rounds) {
  return 2 * peak_loop<float>(rounds, [](Vec<float> sum, Vec<float> x)
                                          OW_INLINE_LAMBDA { return dot_pairs(x, x, sum); });
}

}  // namespace ow::OW_ISA
