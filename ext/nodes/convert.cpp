// Casts between float32 and the half types, for the edges of a direct plan's float32 region.
// There is a node for each output type, since ONNX Runtime cannot tell overloads apart by it.

#include "kernels/convert/convert.h"

#include "runtime/node.h"
#include "runtime/range.h"

namespace ow {
namespace {

constexpr int64_t kTaskElements = 1 << 18;

class Convert final : public Node {
 public:
  explicit Convert(const Attributes& attributes)
      : kernels_(convert_kernels_for(attributes.isa())) {}

  void infer(Inputs inputs, Outputs outputs) const override { outputs[0].shape = inputs[0].shape; }

  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override {
    const Tensor &x = inputs[0], &y = outputs[0];
    const ConvertKernel kernel = x.dtype == DType::f16    ? kernels_.from_f16
                                 : x.dtype == DType::bf16 ? kernels_.from_bf16
                                 : y.dtype == DType::f16  ? kernels_.to_f16
                                                          : kernels_.to_bf16;
    const int64_t count = x.shape.elements(), tasks = divide_up(count, kTaskElements);
    parallel.for_each(tasks, tasks > 1 ? parallel.workers() : 1, [&](int64_t task) {
      kernel(x.data, y.data, task * kTaskElements, std::min(count, (task + 1) * kTaskElements));
    });
  }

 private:
  const ConvertKernels& kernels_;
};

NodeType conversion(const char* name, DType to, std::initializer_list<DType> from) {
  NodeType type{name, {"X"}, 1, {}, {}, {}, [](const Attributes& values) -> std::unique_ptr<Node> {
                  return std::make_unique<Convert>(values);
                }};
  for (DType dtype : from) type.signatures.push_back({{dtype}, {to}});
  return type;
}

const NodeRegistration to_f32(conversion("ToFloat32", DType::f32, {DType::f16, DType::bf16}));
const NodeRegistration to_f16(conversion("ToFloat16", DType::f16, {DType::f32}));
const NodeRegistration to_bf16(conversion("ToBFloat16", DType::bf16, {DType::f32}));

}  // namespace
}  // namespace ow
