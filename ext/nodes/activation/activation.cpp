// Activate and BiasGelu, and the float64 Gelu and Erf that ONNX Runtime lacks.
#include <cmath>

#include "nodes/activation/names.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/schedule.h"

namespace ow {
namespace {

constexpr DType kTypes[] = {DType::f32, DType::f64, DType::f16, DType::bf16};

RowSchedule::Parameters tuning_of(const char* family, DType dtype) {
  const bool slow = dtype == DType::f64;
  return RowSchedule::parameters(family, dtype, slow ? 8192 : 32768, slow ? 16384 : 65536);
}

// -0 in each type, which changes no sum.
constexpr float kNoBias32 = -0.0f;
constexpr double kNoBias64 = -0.0;
constexpr uint16_t kNoBias16 = 0x8000;

class Activate : public Node {
 public:
  explicit Activate(const Attributes& attributes)
      : Activate(attributes, "activation", activation_of(attributes)) {}

  Activate(const Attributes& attributes, const char* family, Activation activation)
      : isa_(attributes.target().isa), slope_(attributes.number("slope").value_or(1)) {
    const TypedActivation& table = activation_kernels_for(isa_).of[static_cast<int>(activation)];
    const ActivationKernel kernels[] = {table.f32, table.f64, table.f16, table.bf16};
    for (size_t i = 0; i < std::size(kTypes); ++i) {
      variants_[i] = {kernels[i], RowSchedule(attributes, tuning_of(family, kTypes[i]))};
    }
  }

  KernelId kernel(Inputs inputs) const override { return {inputs[0].dtype, {isa_}}; }

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &x = inputs[0].shape, &bias = inputs[1].shape;
    outputs[0].shape = x;
    if (!inputs[1].present()) return;
    if (x.rank() == 0) throw ValueError("X is a scalar; give it at least one dimension");
    if (bias.rank() != 1 || bias[0] != x.back()) {
      throw ValueError("the bias B has shape " + bias.text() + " but must have shape " +
                       Shape{x.back()}.text() + ", the last dimension of X " + x.text() +
                       "; it is not broadcast");
    }
  }

  // The kernel crosses rows by itself, so tasks need not hold whole ones.
  void run(const Call& call) const override {
    const Tensor &x = call.inputs[0], &bias = call.inputs[1], &y = call.outputs[0];
    const Variant& variant = variants_[std::ranges::find(kTypes, x.dtype) - kTypes];
    const void* none = x.dtype == DType::f32 ? static_cast<const void*>(&kNoBias32) : &kNoBias16;
    variant.schedule.run(x.shape.elements(), 1, call.parallel, [&](Range part) {
      variant.kernel(x.data, bias.present() ? bias.data : none, y.data,
                     bias.present() ? x.shape.back() : 1, part.first, part.end(), slope_);
    });
  }

 private:
  struct Variant {
    ActivationKernel kernel;
    RowSchedule schedule;
  };

  Isa isa_;
  float slope_;
  Variant variants_[std::size(kTypes)];
};

class BiasGelu final : public Activate {
 public:
  explicit BiasGelu(const Attributes& attributes)
      : Activate(attributes, "bias_gelu", Activation::gelu) {}
};

// An elementwise function of one float64 input.
class Unary : public Node {
 public:
  Unary(const Attributes& attributes, Isa isa)
      : isa_(isa), schedule_(attributes, tuning_of("bias_gelu", DType::f64)) {}

  KernelId kernel(Inputs) const override { return {DType::f64, {isa_}}; }
  void infer(Inputs inputs, Outputs outputs) const override { outputs[0].shape = inputs[0].shape; }

 protected:
  Isa isa_;
  RowSchedule schedule_;
};

class Gelu final : public Unary {
 public:
  explicit Gelu(const Attributes& attributes) : Unary(attributes, attributes.target().isa) {}

  void run(const Call& call) const override {
    const Tensor &x = call.inputs[0], &y = call.outputs[0];
    const ActivationKernel gelu =
        activation_kernels_for(isa_).of[static_cast<int>(Activation::gelu)].f64;
    schedule_.run(x.shape.elements(), 1, call.parallel, [&](Range part) {
      gelu(x.data, &kNoBias64, y.data, 1, part.first, part.end(), 1);
    });
  }
};

class Erf final : public Unary {
 public:
  explicit Erf(const Attributes& attributes) : Unary(attributes, Isa::scalar) {}

  void run(const Call& call) const override {
    const double* x = call.inputs[0].as<double>();
    double* y = call.outputs[0].as<double>();
    schedule_.run(call.inputs[0].shape.elements(), 1, call.parallel, [&](Range part) {
      for (int64_t i = part.first; i < part.end(); ++i) y[i] = std::erf(x[i]);
    });
  }
};

NodeType bias_gelu_type() {
  NodeType type{.name = "BiasGelu",
                .family = "bias_gelu",
                .inputs = {{"A", "the input, of rank 1 or more"},
                           {"B", "the bias, as long as the last dimension of A"}},
                .outputs = {{"C", "the result, shaped like A"}},
                .signatures = {},
                .create = create<BiasGelu>};
  for (DType dtype : kTypes) {
    type.signatures.push_back({{dtype, dtype}, {dtype}});
    for (const TuningParameter& parameter : tuning_of("bias_gelu", dtype))
      type.tuning.push_back(parameter);
  }
  return type;
}

NodeType activate_type() {
  AttributeSpec function = AttributeSpec::required("activation", "silu", "the function");
  function.allowed.assign(std::begin(kActivationNames) + 1, std::end(kActivationNames));
  NodeType type{.name = "Activate",
                .family = "activation",
                .inputs = {{"X"}, {"B", "a bias, as long as the last dimension of X", true}},
                .outputs = {{"Y"}},
                .signatures = {},
                .attributes = {function, slope_attribute()},
                .create = create<Activate>};
  for (DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    type.signatures.push_back({{dtype, dtype}, {dtype}});
    for (const TuningParameter& parameter : tuning_of("activation", dtype))
      type.tuning.push_back(parameter);
  }
  return type;
}

template <class Operator>
NodeType unary_type(const char* name, const char* family) {
  const auto tuning = tuning_of("bias_gelu", DType::f64);
  return {.name = name,
          .family = family,
          .inputs = {{"X"}},
          .outputs = {{"Y"}},
          .signatures = {{{DType::f64}, {DType::f64}}},
          .tuning = {tuning.begin(), tuning.end()},
          .create = create<Operator>};
}

const NodeRegistration activate(activate_type());
const NodeRegistration bias_gelu(bias_gelu_type());
const NodeRegistration gelu(unary_type<Gelu>("Gelu", "gelu"));
const NodeRegistration error_function(unary_type<Erf>("Erf", "erf"));

}  // namespace
}  // namespace ow
