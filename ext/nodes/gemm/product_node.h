// What the float products share: types, precision, tuning and constant weights.
#pragma once

#include "nodes/gemm/findings.h"
#include "nodes/gemm/methods.h"
#include "nodes/gemm/tasks.h"
#include "runtime/buffer.h"
#include "runtime/node.h"

namespace ow::gemm {

inline size_t batch_rank(const Shape& shape) { return shape.rank() < 2 ? 0 : shape.rank() - 2; }

// A transpose swaps the last two axes.
struct Formula {
  bool transposed_a = false;
  bool transposed_b = false;
  float alpha = 1;
  float beta = 1;
  int64_t window_stride = 0;  // if not 0, a row of the product is a window of A's rows
};

// Runs any shapes that NumPy's matmul takes. Each operator's infer says which it allows.
class ProductNode : public Node {
 public:
  std::vector<size_t> absorb(Inputs constants) override;
  KernelId kernel(Inputs inputs) const override;
  Features features(Inputs inputs) const override;
  void run(const Call& call) const override;

  // The type of an operator with inputs A, B, C and R, and these attributes besides the shared
  // ones.
  static NodeType type(const std::string& name, std::vector<AttributeSpec> attributes,
                       std::unique_ptr<Node> (*create)(const Attributes&));

 protected:
  ProductNode(const Attributes& attributes, const Formula& formula);

  const Shape& shape_of_b(Inputs inputs) const {
    return weights_ ? weights_->shape : inputs[1].shape;
  }
  const Formula& formula() const { return formula_; }

  // Throws ValueError unless C broadcasts to the result without enlarging it, and R has its shape.
  static void check_addends(Inputs inputs, const Shape& result);

 private:
  struct Weights {
    Shape shape;
    DType dtype;   // by which the kernel is named and tuned
    DType stored;  // narrower, if that holds them exactly
    std::shared_ptr<const Buffer> buffer;
    int64_t panel_bytes;  // 0 where they are kept as contiguous columns instead
  };

  Product product_of(Inputs inputs, const Tensor& y, Batch& batch) const;
  const Method& method_for(Inputs inputs) const;
  bool may_halve(const Tensor& weights) const;

  Target target_;
  const GemmKernels& kernels_;
  bool may_round_;
  Methods methods_;
  bool widens_weights_;
  Activation activation_;
  float slope_;
  bool gated_;
  Formula formula_;
  Tuning tuning_[3];
  std::optional<Weights> weights_;
  std::optional<Findings> findings_;  // if they suit crossing
};

}  // namespace ow::gemm
