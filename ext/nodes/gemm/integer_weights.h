// An int8 or uint8 matrix, packed for the fastest method that is exact on it.
#pragma once

#include <memory>
#include <vector>

#include "nodes/gemm/blocks.h"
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

  const Method& method() const { return *method_; }
  Panels panels() const {
    return {static_cast<const char*>(packed_ ? packed_->data() : own_.data()), panel_bytes_,
            packed_ && is_followed(*packed_), passes_.data()};
  }
  const int32_t* column_sums() const { return sums_.data(); }

 private:
  void study(const int8_t* weights);

  Shape shape_;
  const Method* method_;
  int64_t panel_bytes_;
  Buffer own_;
  std::shared_ptr<const Buffer> packed_;
  std::vector<int32_t> sums_;

  // For a method with runs. The first points into the others.
  std::vector<RunFacts> passes_;
  std::vector<uint16_t> limits_;
  std::vector<int32_t> pass_sums_;
};

}  // namespace ow::gemm
