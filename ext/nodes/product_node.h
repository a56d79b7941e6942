// What the Gemm and MatMul nodes share: types, precision, tuning and constant weights.
#pragma once

#include "nodes/product_tasks.h"
#include "runtime/buffer.h"
#include "runtime/node.h"

namespace ow::gemm {

// A dense matrix as an Operand.
inline Operand lines_of(const void* data, DType dtype, int64_t lines, int64_t depth,
                        bool contiguous_lines) {
  if (depth == 0) return {data, dtype, 0, 1};  // data may be null
  return {data, dtype, contiguous_lines ? depth : 1, contiguous_lines ? 1 : lines};
}

// The strides of a dense tensor that is broadcast to that rank: 0 along the axes that repeat it.
Shape broadcast_strides(const Shape& shape, size_t rank);

class ProductNode : public Node {
 public:
  bool absorb(size_t index, const Tensor& constant) override;

  // The type of an operator with inputs A, B and C, and these attributes besides the shared ones.
  template <class Operator>
  static NodeType type(const char* name, std::vector<const char*> attributes) {
    return describe(name, std::move(attributes),
                    [](const Attributes& values) -> std::unique_ptr<Node> {
                      return std::make_unique<Operator>(values);
                    });
  }

 protected:
  ProductNode(const Attributes& attributes, bool transposed_b);

  const Shape& shape_of_b(Inputs inputs) const {
    return weights_ ? weights_->shape : inputs[1].shape;
  }
  bool transposed_b() const { return transposed_b_; }

  // Throws ValueError unless C is absent or broadcasts to the result without enlarging it.
  static void check_bias(const Tensor& c, const Shape& result);

  // Takes the sizes, A, alpha, beta and the strides of C from `product`, and fills in the rest.
  void compute(Product product, Batch& batch, Inputs inputs, const Tensor& y,
               const Parallel& parallel) const;

 private:
  struct Weights {
    Shape shape;
    DType dtype;  // as they are kept
    Buffer buffer;
    int64_t panel_bytes;  // 0 where they are kept as contiguous columns instead
  };

  static NodeType describe(const char* name, std::vector<const char*> attributes,
                           std::unique_ptr<Node> (*create)(const Attributes&));
  bool multiplies_pairs(DType a, DType b) const;
  const Method& method(DType b, bool pairs) const;

  Isa isa_;
  const GemmKernels& kernels_;
  bool widens_weights_;
  bool may_round_;
  bool gelu_;
  bool transposed_b_;
  Tuning tuning_[3];
  std::optional<Weights> weights_;
};

}  // namespace ow::gemm
