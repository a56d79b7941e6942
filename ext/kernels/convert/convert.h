#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow {

// Widening is exact, and narrowing rounds to nearest, ties to even.
using ConvertKernel = void (*)(const void* x, void* y, int64_t begin, int64_t end);

struct ConvertKernels {
  ConvertKernel from_f16, from_bf16, to_f16, to_bf16;
};

OW_DECLARE_KERNELS(ConvertKernels, convert_kernels)

}  // namespace ow
