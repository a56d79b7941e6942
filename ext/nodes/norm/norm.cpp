// LayerNormalization and RMSNormalization of X + Residual + Offset, over the axes from `axis` on.
#include "kernels/norm/norm.h"

#include "kernels/quantise/quantise.h"
#include "runtime/broadcast.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/schedule.h"

namespace ow::norm {
namespace {

constexpr DType kTypes[] = {DType::f32, DType::f64, DType::f16, DType::bf16};
constexpr int64_t kBytesTogether = 6 << 10;  // less than the kernel reads ahead
constexpr int64_t kCachedFloats = 2048;
enum Input { kX, kScale, kBias, kResidual, kOffset };

constexpr const char* family_of(bool centres) { return centres ? "layer_norm" : "rms_norm"; }

RowSchedule::Parameters tuning_of(bool centres, DType dtype) {
  return RowSchedule::parameters(family_of(centres), dtype, 65536, 65536);
}

Shape last_axes(const Shape& shape, size_t count) {
  Shape last;
  for (size_t back = count; back > 0; --back) last.push_back(dim_from_end(shape, back));
  return last;
}

// Where each row of the result finds its own in a tensor that may be repeated.
class RowSource {
 public:
  RowSource(const Tensor& tensor, const Shape& result, size_t axes, int64_t width)
      : tensor_(tensor),
        result_(result),
        outer_(result.rank() - axes),
        width_(width),
        repeats_(tensor.present() && tensor.shape.elements() != result.elements()) {
    if (repeats_) strides_ = broadcast_strides(tensor.shape, result.rank());
  }

  char* operator[](int64_t row) const {
    if (!tensor_.present()) return nullptr;
    int64_t offset = repeats_ ? 0 : row * width_;
    for (size_t axis = outer_; repeats_ && axis-- > 0; row /= result_[axis]) {
      offset += row % result_[axis] * strides_[axis];
    }
    return tensor_.as<char>() + offset * size_of(tensor_.dtype);
  }

 private:
  const Tensor& tensor_;
  const Shape& result_;
  size_t outer_;
  int64_t width_;
  bool repeats_;
  Shape strides_;
};

template <bool kCentres>
class Norm final : public Node {
 public:
  explicit Norm(const Attributes& attributes)
      : isa_(attributes.target().isa),
        axis_(*attributes.integer("axis")),
        epsilon_(*attributes.number("epsilon")) {
    for (size_t i = 0; i < std::size(kTypes); ++i) {
      schedules_[i] = RowSchedule(attributes, tuning_of(kCentres, kTypes[i]));
    }
  }

  KernelId kernel(Inputs inputs) const override { return {inputs[kX].dtype, {isa_}}; }

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape &x = inputs[kX].shape, &residual = inputs[kResidual].shape;
    const size_t axes = normalised_axes(x);
    const Shape row = last_axes(x, axes);
    for (const auto& [index, name] :
         {std::pair{kScale, "the scale"}, {kBias, "the bias"}, {kOffset, "the offset"}}) {
      const Shape& given = inputs[index].shape;
      if (inputs[index].present() &&
          !(last_axes(given, axes) == row && given.elements() == row.elements())) {
        throw ValueError(std::string(name) + " has shape " + given.text() +
                         " but must have shape " + row.text() + ", which is normalised in X " +
                         x.text());
      }
    }
    Shape& y = outputs[0].shape;
    y = x;
    if (inputs[kResidual].present()) {
      y = last_axes(x, std::max(x.rank(), residual.rank()));
      bool fits = last_axes(residual, axes) == row;
      for (size_t back = 1; back <= y.rank(); ++back) {
        fits &= broadcast_with(y[y.rank() - back], dim_from_end(residual, back));
      }
      if (!fits) {
        throw ValueError("the residual has shape " + residual.text() + " but X has shape " +
                         x.text() + "; it must end in " + row.text() + ", and broadcast before");
      }
    }
    outputs[1].shape = y;
    outputs[2].shape = {2};
  }

  void run(const Call& call) const override {
    const Inputs inputs = call.inputs;
    const Tensor& y = call.outputs[0];
    Extremes* extremes = call.outputs[2].present() ? new (call.outputs[2].data) Extremes : nullptr;
    if (extremes && y.dtype != DType::f32) throw TypeError("only a float32 result has a Range");
    if (y.shape.elements() == 0) return;
    const size_t axes = normalised_axes(inputs[kX].shape);
    const int64_t width = last_axes(y.shape, axes).elements();
    const auto rows_of = [&](const Tensor& t) { return RowSource(t, y.shape, axes, width); };
    const RowSource x = rows_of(inputs[kX]), residual = rows_of(inputs[kResidual]);
    const RowSource result = rows_of(y), sum = rows_of(call.outputs[1]);

    const NormKernels& table = norm_kernels_for(isa_);
    const Kernel kernels[] = {table.f32, table.f64, table.f16, table.bf16};
    const DType dtype = inputs[kX].dtype;
    const size_t type = std::ranges::find(kTypes, dtype) - kTypes;
    const Kernel kernel = y.dtype == dtype ? kernels[type] : table.f32_to_bf16;
    const int together =
        std::clamp<int64_t>(kBytesTogether / (width * size_of(dtype)), 1, kMostRows);
    schedules_[type].run(y.shape.elements() / width, width, call.parallel, [&](Range rows) {
      Rows some;  // not zeroed, which would show in a call on one row
      some.offset = inputs[kOffset].data, some.scale = inputs[kScale].data;
      some.bias = inputs[kBias].data, some.width = width;
      some.epsilon = epsilon_, some.centres = kCentres;
      for (int64_t row = rows.first, unseen = row; row < rows.end();) {
        for (some.count = 0; some.count < together && row < rows.end(); ++row) {
          some.of[some.count++] = {x[row], residual[row], result[row], sum[row]};
        }
        kernel(some);
        const int64_t fresh = (row - unseen) * width;
        if (extremes && (fresh >= kCachedFloats || row == rows.end())) {
          quantise_kernels_for(isa_).widen(y.as<float>() + unseen * width, fresh, *extremes);
          unseen = row;
        }
      }
    });
  }

 private:
  size_t normalised_axes(const Shape& x) const {
    const int64_t rank = x.rank();
    if (rank == 0) throw ValueError("X is a scalar; give it at least one dimension");
    if (axis_ < -rank || axis_ >= rank) {
      throw ValueError("X " + x.text() + " has no axis " + std::to_string(axis_));
    }
    return axis_ < 0 ? -axis_ : rank - axis_;
  }

  Isa isa_;
  int64_t axis_;
  double epsilon_;
  RowSchedule schedules_[std::size(kTypes)];
};

template <bool kCentres>
NodeType norm_type(const char* name, const char* alias) {
  NodeType type{.name = name,
                .family = family_of(kCentres),
                .inputs = {{"X"},
                           {"Scale", "shaped like the normalised axes", true},
                           {"Bias", "likewise, and added last", true},
                           {"Residual", "added first; it and X broadcast on the other axes", true},
                           {"Offset", "shaped like Scale, and added first too", true}},
                .outputs = {{"Y"},
                            {"Sum", "X + Residual + Offset", true},
                            {"Range", "how far Y reaches below and above 0", true}},
                .signatures = {},
                .attributes = {{"axis", int64_t{-1}, "the first of X's axes that are normalised"},
                               {"epsilon", 1e-5, "added to the variance"}},
                .alias = alias,
                .narrows_output = true,
                .works_in_place = true,
                .create = create<Norm<kCentres>>};
  for (DType dtype : kTypes) {
    type.signatures.push_back({std::vector(5, dtype), {dtype, dtype, DType::f32}});
    for (const TuningParameter& parameter : tuning_of(kCentres, dtype))
      type.tuning.push_back(parameter);
  }
  return type;
}

const NodeRegistration layer_norm(norm_type<true>("LayerNormalization", "ResidualLayerNorm"));
const NodeRegistration rms_norm(norm_type<false>("RMSNormalization", "ResidualRMSNorm"));

}  // namespace
}  // namespace ow::norm
