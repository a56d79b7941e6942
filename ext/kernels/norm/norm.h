#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow::norm {

// With z = x + residual + offset: y = (z - mean) / sqrt(variance + epsilon) * scale + bias.
// All but x and y may be null.
struct Row {
  const void* x;
  const void* residual;
  const void* offset;
  const void* scale;
  const void* bias;
  void* y;
  void* sum;  // z
  int64_t width;
  double epsilon;
  bool centres;  // if not, the mean counts as 0
};

using Kernel = void (*)(const Row& row);

struct NormKernels {
  Kernel f16, bf16, f32, f64;
};

OW_DECLARE_KERNELS(NormKernels, norm_kernels)

}  // namespace ow::norm
