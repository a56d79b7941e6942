// MatMul: Y = activation(A @ B + C) + R, with NumPy's rules for vectors and batches.
#include "nodes/gemm/product_node.h"
#include "runtime/errors.h"

namespace ow::gemm {
namespace {

// The size of an operand along an axis of a batch of that rank.
int64_t batch_dim(const Shape& shape, size_t axis, size_t rank) {
  return axis + batch_rank(shape) < rank ? 1 : shape[axis + batch_rank(shape) - rank];
}

class MatMul final : public ProductNode {
 public:
  explicit MatMul(const Attributes& attributes) : ProductNode(attributes, {}) {}

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &a = inputs[0].shape, &b = shape_of_b(inputs);
    if (a.rank() == 0 || b.rank() == 0) {
      throw ValueError(std::string(a.rank() == 0 ? "A" : "B") +
                       " is a scalar; give it at least one dimension, or multiply elementwise");
    }
    if (a.back() != b[batch_rank(b)]) {
      throw ValueError("A " + a.text() + " has " + std::to_string(a.back()) + " columns but B " +
                       b.text() + " has " + std::to_string(b[batch_rank(b)]) +
                       " rows; they must be equal");
    }
    Shape& y = outputs[0].shape;
    const size_t rank = std::max(batch_rank(a), batch_rank(b));
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t of_a = batch_dim(a, axis, rank), of_b = batch_dim(b, axis, rank);
      if (of_a != of_b && of_a != 1 && of_b != 1) {
        throw ValueError("the batch dimensions of A " + a.text() + " and B " + b.text() +
                         " do not broadcast; each pair must be equal or hold a 1");
      }
      y.push_back(of_a == 1 ? of_b : of_a);
    }
    if (a.rank() > 1) y.push_back(a[a.rank() - 2]);
    if (b.rank() > 1) y.push_back(b.back());
    check_addends(inputs, y);
  }
};

const NodeRegistration matmul_node(ProductNode::type("MatMul", {}, create<MatMul>));

}  // namespace
}  // namespace ow::gemm
