#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow {

// y[i] = GELU(x[i] + bias[i mod width]) for i in [begin, end).
using BiasGeluKernel = void (*)(const void* x, const void* bias, void* y, int64_t width,
                                int64_t begin, int64_t end);

struct BiasGeluKernels {
  BiasGeluKernel f16, bf16, f32, f64;
};

OW_DECLARE_KERNELS(BiasGeluKernels, bias_gelu_kernels)

}  // namespace ow
