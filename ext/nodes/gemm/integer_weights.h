// An int8 or uint8 matrix, packed for a Method, with the sum of each column after its panels.
#pragma once

#include <cstring>

#include "nodes/gemm/blocks.h"
#include "runtime/tensor.h"

namespace ow::gemm {

// With a whole vector's room after them.
inline int64_t padded_columns(int64_t columns) {
  return (columns / kWidestPanel + 1) * kWidestPanel;
}

class IntegerWeights {
 public:
  IntegerWeights(const GemmKernels& kernels, const Method& method, const Shape& shape)
      : method_(method),
        depth_(shape[0]),
        columns_(shape[1]),
        panel_bytes_(divide_up(panel_bytes(kernels, method.kept, depth_), 64) * 64),
        sums_at_(divide_up(columns_, kernels.panel_columns) * panel_bytes_) {}

  size_t bytes() const { return sums_at_ + padded_columns(columns_) * sizeof(int32_t); }
  Panels panels(const void* packed) const {
    return {static_cast<const char*>(packed), panel_bytes_};
  }
  const int32_t* sums(const void* packed) const {
    return reinterpret_cast<const int32_t*>(static_cast<const char*>(packed) + sums_at_);
  }

  // Unsigned weights become 128 less.
  void pack(const void* data, DType dtype, void* packed) const {
    char* const first = static_cast<char*>(packed);
    method_.kept.pack({data, dtype, 1, columns_}, columns_, depth_, first, panel_bytes_);
    std::memset(first + sums_at_, 0, bytes() - sums_at_);
    uint32_t* __restrict sums = reinterpret_cast<uint32_t*>(first + sums_at_);
    const uint8_t flip = dtype == DType::u8 ? 128 : 0;
    for (int64_t k = 0, columns = columns_; k < depth_; ++k) {
      const uint8_t* __restrict row = static_cast<const uint8_t*>(data) + k * columns;
      for (int64_t i = 0; i < columns; ++i) sums[i] += static_cast<int8_t>(row[i] ^ flip);
    }
  }

 private:
  const Method& method_;
  int64_t depth_, columns_, panel_bytes_, sums_at_;
};

}  // namespace ow::gemm
