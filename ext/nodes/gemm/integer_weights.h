// An int8 or uint8 matrix, packed for the fastest method that is exact on it.
#pragma once

#include <memory>
#include <vector>

#include "nodes/gemm/findings.h"
#include "runtime/buffer.h"
#include "runtime/shared_buffer.h"
#include "runtime/tensor.h"

namespace ow::gemm {

// With a whole vector's room after them.
inline int64_t padded_columns(int64_t columns) {
  return (columns / kWidestPanel + 1) * kWidestPanel;
}

// Unsigned weights become 128 less.
class IntegerWeights {
 public:
  // Those that are `lasting` share their memory with equal ones.
  IntegerWeights(Target target, const Tensor& b, bool lasting = false);

  const Method& method_for(int64_t rows) const;
  Panels panels() const;
  const int32_t* column_sums() const { return sums_.data(); }

 private:
  Shape shape_;
  const Method *plain_, *method_;
  int64_t panel_bytes_;
  Buffer own_;
  std::shared_ptr<const Buffer> packed_;
  std::vector<int32_t> sums_;
  std::optional<Findings> findings_;
};

}  // namespace ow::gemm
