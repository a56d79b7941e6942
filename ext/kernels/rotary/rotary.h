// Rotary position embeddings: y = x * cos + turned(x) * sin, where turned([a, b]) is [-b, a].
// a and b are the halves of a row, or each two neighbours.
// Both products and their sum are rounded in float32, as they are when spelled out.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow::rotary {

// Rows of 2 * half elements, and then `rest` of x that are copied. Each operand has its own stride,
// in elements, and that may be 0.
struct Rows {
  const void *x, *cos, *sin;
  void* y;
  int64_t x_stride, cos_stride, sin_stride, y_stride;
  int64_t count, half, rest;
  bool neighbours;
};

using Kernel = void (*)(const Rows&);

struct RotaryKernels {
  Kernel f32, f16, bf16;
};

OW_DECLARE_KERNELS(RotaryKernels, rotary_kernels)

}  // namespace ow::rotary
