// Convert: a Cast between float32 and a half type, for the edges of a direct plan's float32 region.

#include "kernels/convert/convert.h"

#include "runtime/node.h"
#include "runtime/schedule.h"

namespace ow {
namespace {

class Convert final : public Node {
 public:
  explicit Convert(const Attributes& attributes)
      : isa_(attributes.target().isa),
        to_(static_cast<DType>(*attributes.integer("to"))),
        schedule_({}, RowSchedule::parameters("convert", to_, 1 << 19, 1 << 18)) {}

  bool accepts(const Signature& signature) const override { return signature.outputs[0] == to_; }
  KernelId kernel(Inputs) const override { return {to_, {isa_}}; }
  void infer(Inputs inputs, Outputs outputs) const override { outputs[0].shape = inputs[0].shape; }

  void run(const Call& call) const override {
    const Tensor &x = call.inputs[0], &y = call.outputs[0];
    const ConvertKernels& kernels = convert_kernels_for(isa_);
    const ConvertKernel convert = x.dtype == DType::f16    ? kernels.from_f16
                                  : x.dtype == DType::bf16 ? kernels.from_bf16
                                  : y.dtype == DType::f16  ? kernels.to_f16
                                                           : kernels.to_bf16;
    schedule_.run(x.shape.elements(), 1, call.parallel,
                  [&](Range part) { convert(x.data, y.data, part.first, part.end()); });
  }

 private:
  Isa isa_;
  DType to_;
  RowSchedule schedule_;
};

const NodeRegistration convert_node({
    .name = "Convert",
    .family = "",
    .inputs = {{"X"}},
    .outputs = {{"Y"}},
    .signatures = {{{DType::f16}, {DType::f32}},
                   {{DType::bf16}, {DType::f32}},
                   {{DType::f32}, {DType::f16}},
                   {{DType::f32}, {DType::bf16}}},
    .attributes = {AttributeSpec::required("to", int64_t{1},
                                           "ONNX's number for the result's type")},
    .create = create<Convert>,
});

}  // namespace
}  // namespace ow
