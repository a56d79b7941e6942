#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow::norm {

inline constexpr int kMostRows = 8;  // of one call

// With z = x + residual + offset: y = (z - mean) / sqrt(variance + epsilon) * scale + bias.
// All but x and y may be null, and then in every row.
struct Row {
  const void* x;
  const void* residual;
  void* y;
  void* sum;  // z
};

struct Rows {
  const void* offset;
  const void* scale;
  const void* bias;
  int64_t width;
  double epsilon;
  bool centres;  // if not, the mean counts as 0
  int count;
  Row of[kMostRows];
};

using Kernel = void (*)(const Rows& rows);

struct NormKernels {
  Kernel f16, bf16, f32, f64;
  Kernel f32_to_bf16;  // only y is narrow
};

OW_DECLARE_KERNELS(NormKernels, norm_kernels)

}  // namespace ow::norm
