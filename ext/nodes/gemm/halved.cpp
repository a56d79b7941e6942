#include "nodes/gemm/halved.h"

#include <algorithm>
#include <cstring>

#include "kernels/convert/convert.h"

namespace ow::gemm {
namespace {

constexpr int64_t kCheckedAtOnce = 1024;

bool narrows_exactly(const float* x, int64_t count, ConvertKernel narrow, ConvertKernel widen,
                     uint16_t* halves) {
  for (int64_t at = 0; at < count; at += kCheckedAtOnce) {
    const int64_t some = std::min(kCheckedAtOnce, count - at);
    float again[kCheckedAtOnce];
    narrow(x + at, halves + at, 0, some);
    widen(halves + at, again, 0, some);
    if (std::memcmp(x + at, again, some * sizeof(float)) != 0) return false;
  }
  return true;
}

}  // namespace

std::optional<Halved> halved_exactly(const Tensor& tensor, Isa isa) {
  const ConvertKernels& kernels = convert_kernels_for(isa);
  const float* x = tensor.as<float>();
  const int64_t count = tensor.shape.elements();
  const auto as = [&](DType dtype, ConvertKernel narrow,
                      ConvertKernel widen) -> std::optional<Halved> {
    // Most weights fail at once, and should cost no allocation.
    uint16_t first[kCheckedAtOnce];
    if (!narrows_exactly(x, std::min(count, kCheckedAtOnce), narrow, widen, first)) return {};
    Buffer values(count * sizeof(uint16_t));
    if (!narrows_exactly(x, count, narrow, widen, static_cast<uint16_t*>(values.data()))) return {};
    return Halved{dtype, std::move(values)};
  };
  if (auto halved = as(DType::f16, kernels.to_f16, kernels.from_f16)) return halved;
  return as(DType::bf16, kernels.to_bf16, kernels.from_bf16);
}

}  // namespace ow::gemm
