// What the Gemm and MatMul nodes share: types, precision, tuning and constant weights.
#pragma once

#include "nodes/product_tasks.h"
#include "runtime/buffer.h"
#include "runtime/node.h"

namespace ow::gemm {

inline size_t batch_rank(const Shape& shape) { return shape.rank() < 2 ? 0 : shape.rank() - 2; }

// Gemm's attributes. A transpose swaps the last two axes.
struct Formula {
  bool transposed_a = false;
  bool transposed_b = false;
  float alpha = 1;
  float beta = 1;
};

// Runs any shapes that NumPy's matmul takes. Each operator's infer says which it allows.
class ProductNode : public Node {
 public:
  bool absorb(size_t index, const Tensor& constant) override;
  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override;

  // The type of an operator with inputs A, B and C, and these attributes besides the shared ones.
  template <class Operator>
  static NodeType type(const char* name, std::vector<const char*> attributes) {
    return describe(name, std::move(attributes),
                    [](const Attributes& values) -> std::unique_ptr<Node> {
                      return std::make_unique<Operator>(values);
                    });
  }

 protected:
  ProductNode(const Attributes& attributes, const Formula& formula);

  const Shape& shape_of_b(Inputs inputs) const {
    return weights_ ? weights_->shape : inputs[1].shape;
  }
  const Formula& formula() const { return formula_; }

  // Throws ValueError unless C is absent or broadcasts to the result without enlarging it.
  static void check_bias(const Tensor& c, const Shape& result);

 private:
  struct Weights {
    Shape shape;
    DType dtype;  // as they are kept
    std::shared_ptr<const Buffer> buffer;
    int64_t panel_bytes;  // 0 where they are kept as contiguous columns instead
  };

  static NodeType describe(const char* name, std::vector<const char*> attributes,
                           std::unique_ptr<Node> (*create)(const Attributes&));
  Product product_of(Inputs inputs, const Tensor& y, Batch& batch) const;
  bool multiplies_pairs(DType a, DType b) const;
  const Method& method(DType b, bool pairs) const;

  Isa isa_;
  const GemmKernels& kernels_;
  bool widens_weights_;
  bool may_round_;
  bool gelu_;
  Formula formula_;
  Tuning tuning_[3];
  std::optional<Weights> weights_;
};

}  // namespace ow::gemm
