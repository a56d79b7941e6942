// Many float32 files hold weights that were trained or published in half precision.
#pragma once

#include <optional>

#include "runtime/buffer.h"
#include "runtime/isa.h"
#include "runtime/tensor.h"

namespace ow::gemm {

struct Halved {
  DType dtype;
  Buffer values;
};

// A float32 tensor as float16 or bfloat16, if widening gives back every bit of it.
std::optional<Halved> halved_exactly(const Tensor& tensor, Isa isa);

}  // namespace ow::gemm
