// SlidingMatMul: MatMul of each window of A's rows, read in place as one long row. That is a
// convolution along the rows, with the channels last.
#include "nodes/gemm/product_node.h"
#include "runtime/errors.h"

namespace ow::gemm {
namespace {

Formula formula_of(const Attributes& attributes) {
  const int64_t stride = *attributes.integer("stride");
  if (stride < 1) throw ValueError("stride must be at least 1, not " + std::to_string(stride));
  return {.window_stride = stride};
}

class SlidingMatMul final : public ProductNode {
 public:
  explicit SlidingMatMul(const Attributes& attributes)
      : ProductNode(attributes, formula_of(attributes)) {}

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &a = inputs[0].shape, &b = shape_of_b(inputs);
    if (a.rank() != 3 || b.rank() != 2 || a[2] == 0 || b[0] == 0 || b[0] % a[2] != 0) {
      throw ValueError("A " + a.text() + " and B " + b.text() +
                       " do not go together: they must be [batch, length, channels] and "
                       "[window * channels, columns], with a window and a channel at least");
    }
    const int64_t window = b[0] / a[2];
    if (a[1] < window) {
      throw ValueError("the input's length is " + std::to_string(a[1]) +
                       " with any padding, but the convolution's window takes " +
                       std::to_string(window));
    }
    outputs[0].shape = {a[0], (a[1] - window) / formula().window_stride + 1, b[1]};
    check_addends(inputs, outputs[0].shape);
  }
};

const NodeRegistration sliding_node(
    ProductNode::type("SlidingMatMul", {{"stride", int64_t{1}, "rows from one window to the next"}},
                      create<SlidingMatMul>));

}  // namespace
}  // namespace ow::gemm
