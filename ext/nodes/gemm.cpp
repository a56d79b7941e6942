// Gemm: Y = activation(alpha * A * B + beta * C), where A and B may be stored transposed.
#include "nodes/product_node.h"
#include "runtime/errors.h"

namespace ow::gemm {
namespace {

// ONNX takes any value but 0 to mean yes.
bool flag(const Attributes& attributes, const char* name) {
  return attributes.integer(name).value_or(0) != 0;
}

void require_matrix(const char* name, const Shape& shape) {
  if (shape.rank() == 2) return;
  throw ValueError(std::string(name) + " has shape " + shape.text() +
                   " but must be a matrix; reshape it, or use MatMul for other ranks");
}

class Gemm final : public ProductNode {
 public:
  explicit Gemm(const Attributes& attributes)
      : ProductNode(attributes, flag(attributes, "transB")),
        transposed_a_(flag(attributes, "transA")),
        alpha_(attributes.number("alpha").value_or(1)),
        beta_(attributes.number("beta").value_or(1)) {}

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &a = inputs[0].shape, &b = shape_of_b(inputs);
    require_matrix("A", a);
    require_matrix("B", b);
    const int64_t a_depth = a[!transposed_a_], b_depth = b[transposed_b()];
    if (a_depth != b_depth) {
      throw ValueError("A " + a.text() + (transposed_a_ ? ", transposed," : "") + " has " +
                       std::to_string(a_depth) + " columns but B " + b.text() +
                       (transposed_b() ? ", transposed," : "") + " has " + std::to_string(b_depth) +
                       " rows; they must be equal, so check the shapes and the transposes");
    }
    outputs[0].shape = {a[transposed_a_], b[!transposed_b()]};
    check_bias(inputs[2], outputs[0].shape);
  }

  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override {
    const Tensor &a = inputs[0], &y = outputs[0];
    Product product{};
    product.rows = y.shape[0];
    product.columns = y.shape[1];
    product.depth = a.shape[!transposed_a_];
    product.a = lines_of(a.data, a.dtype, product.rows, product.depth, !transposed_a_);
    product.epilogue.alpha = alpha_;
    product.epilogue.beta = beta_;
    if (inputs[2].present()) {
      const Shape strides = broadcast_strides(inputs[2].shape, 2);
      product.epilogue.c_row_stride = strides[0];
      product.epilogue.c_column_stride = strides[1];
    }
    Batch batch;
    compute(product, batch, inputs, y, parallel);
  }

 private:
  bool transposed_a_;
  float alpha_;
  float beta_;
};

const NodeRegistration registration(ProductNode::type<Gemm>("Gemm",
                                                            {"alpha", "beta", "transA", "transB"}));

}  // namespace
}  // namespace ow::gemm
