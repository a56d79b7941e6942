#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow {

enum class Activation { none, gelu, relu, gelu_tanh, silu };
inline constexpr int kActivations = 5;

// y[i] = f(x[i] + bias[i mod width]) for i in [begin, end). Only silu has a slope.
using ActivationKernel = void (*)(const void* x, const void* bias, void* y, int64_t width,
                                  int64_t begin, int64_t end, float slope);

struct TypedActivation {
  ActivationKernel f16, bf16, f32, f64;  // only gelu has float64
};

struct ActivationKernels {
  TypedActivation of[kActivations];
};

OW_DECLARE_KERNELS(ActivationKernels, activation_kernels)

}  // namespace ow
