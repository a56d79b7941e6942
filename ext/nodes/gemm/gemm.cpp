// Gemm: Y = activation(alpha * A * B + beta * C) + R, where A and B may be stored transposed.
// B is a matrix. A may be a vector or a batch of matrices too, as from opset 29.
#include "nodes/gemm/product_node.h"
#include "runtime/errors.h"

namespace ow::gemm {
namespace {

// ONNX takes any value but 0 to mean yes.
bool flag(const Attributes& attributes, const char* name) { return *attributes.integer(name) != 0; }

class Gemm final : public ProductNode {
 public:
  explicit Gemm(const Attributes& attributes)
      : ProductNode(attributes, {flag(attributes, "transA"), flag(attributes, "transB"),
                                 static_cast<float>(*attributes.number("alpha")),
                                 static_cast<float>(*attributes.number("beta"))}) {}

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &a = inputs[0].shape, &b = shape_of_b(inputs);
    if (a.rank() == 0) throw ValueError("A is a scalar; give it at least one dimension");
    if (b.rank() != 2) {
      throw ValueError("B has shape " + b.text() +
                       " but must be a matrix; reshape it, or use MatMul for other ranks");
    }
    const bool transposed_a = formula().transposed_a && a.rank() > 1;
    const bool transposed_b = formula().transposed_b;
    Shape& y = outputs[0].shape;
    y = a;
    const size_t last = y.rank() - 1;
    if (transposed_a) std::swap(y[last - 1], y[last]);
    if (y[last] != b[transposed_b]) {
      throw ValueError("A " + a.text() + (transposed_a ? ", transposed," : "") + " has " +
                       std::to_string(y[last]) + " columns but B " + b.text() +
                       (transposed_b ? ", transposed," : "") + " has " +
                       std::to_string(b[transposed_b]) +
                       " rows; they must be equal, so check the shapes and the transposes");
    }
    y[last] = b[!transposed_b];
    check_addends(inputs, y);
  }
};

const NodeRegistration gemm_node(ProductNode::type(
    "Gemm", {{"alpha", 1.0}, {"beta", 1.0}, {"transA", int64_t{0}}, {"transB", int64_t{0}}},
    create<Gemm>));

}  // namespace
}  // namespace ow::gemm
