// A bare multiply-add loop: the limit that benchmarks state a kernel's share of.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow {

// Each runs that many rounds and returns how many floating-point operations it did.
struct PeakKernels {
  double (*f32)(int64_t rounds);
  double (*f64)(int64_t rounds);
};

OW_DECLARE_KERNELS(PeakKernels, peak_kernels)

}  // namespace ow
