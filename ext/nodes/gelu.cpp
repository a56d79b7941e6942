// BiasGelu, and the float64 Gelu and Erf that ONNX Runtime lacks.
#include <cmath>

#include "kernels/gelu/bias_gelu.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/pool.h"
#include "runtime/usage.h"

namespace ow {
namespace {

UsageCounter bias_gelu_usage("bias_gelu");
UsageCounter gelu_usage("gelu");
UsageCounter erf_usage("erf");

constexpr DType kTypes[] = {DType::f16, DType::bf16, DType::f32, DType::f64};

std::vector<TuningParameter> tuning_of(DType dtype) {
  const bool slow = dtype == DType::f64;
  return {
      {"bias_gelu", dtype, "parallel_threshold", slow ? 8192 : 32768, 0, INT64_MAX,
       "elements from which threads share the work"},
      {"bias_gelu", dtype, "block_size", slow ? 16384 : 65536, 64, 1 << 22,
       "most elements in one task"},
      {"bias_gelu", dtype, "max_workers", 16, 1, kMostThreads, "most threads in one call"},
  };
}

// Cuts a run of elements into tasks.
class Schedule {
 public:
  Schedule() = default;
  Schedule(const Attributes& attributes, DType dtype) {
    const auto parameters = tuning_of(dtype);
    threshold_ = attributes.tuned(parameters[0]);
    block_ = attributes.tuned(parameters[1]);
    max_workers_ = static_cast<int>(attributes.tuned(parameters[2]));
  }

  // Calls body(begin, end) on ranges that cover [0, count).
  template <class Body>
  void run(int64_t count, const Parallel& parallel, const Body& body) const {
    if (count == 0) return;
    // Two at the threshold, and more only as each gets as much as those two.
    const int64_t worthwhile = threshold_ == 0 ? max_workers_ : 2 * count / threshold_;
    const int workers =
        worthwhile < 2 ? 1 : std::min<int64_t>({worthwhile, max_workers_, parallel.workers()});
    if (workers == 1 && count <= block_) return body(0, count);
    const int64_t rounds = (count - 1) / (block_ * workers) + 1;
    const int64_t share = (count - 1) / (rounds * workers) + 1;
    const int64_t block = (share + 63) / 64 * 64;  // whole cache lines
    parallel.for_each((count - 1) / block + 1, workers, [&](int64_t task) {
      body(task * block, std::min(count, (task + 1) * block));
    });
  }

 private:
  int64_t threshold_ = 0;
  int64_t block_ = 0;
  int max_workers_ = 0;
};

class BiasGelu final : public Node {
 public:
  explicit BiasGelu(const Attributes& attributes) : isa_(base_isa(attributes.isa())) {
    const BiasGeluKernels& table = bias_gelu_kernels_for(isa_);
    const BiasGeluKernel kernels[] = {table.f16, table.bf16, table.f32, table.f64};
    for (size_t i = 0; i < std::size(kTypes); ++i) {
      variants_[i] = {kernels[i], Schedule(attributes, kTypes[i])};
    }
  }

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &x = inputs[0].shape, &bias = inputs[1].shape;
    if (x.rank() == 0) throw ValueError("X is a scalar; give it at least one dimension");
    if (bias.rank() != 1 || bias[0] != x.back()) {
      throw ValueError("the bias B has shape " + bias.text() + " but must have shape " +
                       Shape{x.back()}.text() + ", the last dimension of X " + x.text() +
                       "; it is not broadcast");
    }
    outputs[0].shape = x;
  }

  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override {
    const Tensor& x = inputs[0];
    const Variant& variant = variants_[std::ranges::find(kTypes, x.dtype) - kTypes];
    bias_gelu_usage.add(x.dtype, isa_);
    variant.schedule.run(x.shape.elements(), parallel, [&](int64_t begin, int64_t end) {
      variant.kernel(x.data, inputs[1].data, outputs[0].data, x.shape.back(), begin, end);
    });
  }

 private:
  struct Variant {
    BiasGeluKernel kernel;
    Schedule schedule;
  };

  Isa isa_;
  Variant variants_[std::size(kTypes)];
};

// An elementwise function of one float64 input.
class Unary : public Node {
 public:
  explicit Unary(const Attributes& attributes)
      : isa_(base_isa(attributes.isa())), schedule_(attributes, DType::f64) {}

  void infer(Inputs inputs, Outputs outputs) const override { outputs[0].shape = inputs[0].shape; }

 protected:
  Isa isa_;
  Schedule schedule_;
};

class Gelu final : public Unary {
 public:
  using Unary::Unary;

  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override {
    static constexpr double kNoBias = 0;
    const BiasGeluKernel kernel = bias_gelu_kernels_for(isa_).f64;
    gelu_usage.add(DType::f64, isa_);
    schedule_.run(inputs[0].shape.elements(), parallel, [&](int64_t begin, int64_t end) {
      kernel(inputs[0].data, &kNoBias, outputs[0].data, 1, begin, end);
    });
  }
};

class Erf final : public Unary {
 public:
  using Unary::Unary;

  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override {
    const double* x = inputs[0].as<double>();
    double* y = outputs[0].as<double>();
    erf_usage.add(DType::f64, Isa::scalar);
    schedule_.run(inputs[0].shape.elements(), parallel, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) y[i] = std::erf(x[i]);
    });
  }
};

template <class Operator>
std::unique_ptr<Node> create(const Attributes& attributes) {
  return std::make_unique<Operator>(attributes);
}

NodeType bias_gelu_type() {
  NodeType type{"BiasGelu", {"X", "B"}, 2, {}, {}, {}, create<BiasGelu>};
  for (DType dtype : kTypes) {
    type.signatures.push_back({{dtype, dtype}, {dtype}});
    for (const TuningParameter& parameter : tuning_of(dtype)) type.tuning.push_back(parameter);
  }
  return type;
}

template <class Operator>
NodeType unary_type(const char* name) {
  return {
      name, {"X"}, 1, {{{DType::f64}, {DType::f64}}}, {}, tuning_of(DType::f64), create<Operator>};
}

const NodeRegistration bias_gelu(bias_gelu_type());
const NodeRegistration gelu(unary_type<Gelu>("Gelu"));
const NodeRegistration error_function(unary_type<Erf>("Erf"));

}  // namespace
}  // namespace ow
