// MatMul: Y = activation(A @ B + C), with NumPy's rules for vectors and batches.
#include "nodes/product_node.h"
#include "runtime/errors.h"

namespace ow::gemm {
namespace {

size_t batch_rank(const Shape& shape) { return shape.rank() < 2 ? 0 : shape.rank() - 2; }

// The size of an operand along an axis of a batch of that rank.
int64_t batch_dim(const Shape& shape, size_t axis, size_t rank) {
  return axis + batch_rank(shape) < rank ? 1 : shape[axis + batch_rank(shape) - rank];
}

// Batches that share their B are more rows of one product, as long as C keeps one row stride.
void merge_into_rows(Product& product, Batch& batch) {
  int64_t& c_stride = product.epilogue.c_row_stride;
  for (size_t axis = batch.shape.rank(); axis-- > 0; batch.shape.resize(axis)) {
    if (batch.shape[axis] == 1) continue;
    if (batch.b[axis] != 0) return;
    if (product.rows == 1) c_stride = batch.c[axis];
    if (batch.c[axis] != product.rows * c_stride) return;
    product.rows *= batch.shape[axis];
  }
}

class MatMul final : public ProductNode {
 public:
  explicit MatMul(const Attributes& attributes) : ProductNode(attributes, false) {}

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
    check_bias(inputs[2], y);
  }

  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override {
    const Tensor &a = inputs[0], &y = outputs[0];
    const Shape& b = shape_of_b(inputs);
    const size_t rank = std::max(batch_rank(a.shape), batch_rank(b));
    const bool has_rows = a.shape.rank() > 1, has_columns = b.rank() > 1;
    Product product{};
    product.rows = has_rows ? y.shape[rank] : 1;
    product.columns = has_columns ? b.back() : 1;
    product.depth = a.shape.back();
    product.epilogue.alpha = product.epilogue.beta = 1;

    Batch batch;
    if (y.shape.elements() > 0) {
      batch.shape.assign(y.shape.begin(), rank);
      batch.a = broadcast_strides(a.shape, rank + 2);
      batch.b = broadcast_strides(b, rank + 2);
      batch.c = broadcast_strides(inputs[2].present() ? inputs[2].shape : Shape(), y.shape.rank());
      product.epilogue.c_row_stride = has_rows ? batch.c[rank] : 0;
      product.epilogue.c_column_stride = has_columns ? batch.c.back() : 0;
      merge_into_rows(product, batch);
    }
    product.a = lines_of(a.data, a.dtype, product.rows, product.depth, true);
    compute(product, batch, inputs, y, parallel);
  }
};

const NodeRegistration registration(ProductNode::type<MatMul>("MatMul", {}));

}  // namespace
}  // namespace ow::gemm
