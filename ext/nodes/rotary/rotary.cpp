// Rotate: rotary position embeddings of heads that are read where they lie.
#include "kernels/rotary/rotary.h"

#include "nodes/attention/layout.h"
#include "runtime/broadcast.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/schedule.h"

namespace ow::rotary {
namespace {

using attention::kBatch, attention::kHeads, attention::kLength, attention::kSize;

constexpr DType kTypes[] = {DType::f32, DType::f16, DType::bf16};
enum Input { kX, kCos, kSin };

RowSchedule::Parameters tuning_of(DType dtype) {
  return RowSchedule::parameters("rotary", dtype, 65536, 65536);
}

class Rotate final : public Node {
 public:
  explicit Rotate(const Attributes& attributes)
      : isa_(attributes.target().isa),
        layout_(attributes, "x"),
        span_(*attributes.integer("span")),
        neighbours_(*attributes.integer("neighbours") != 0) {
    if (span_ < 0 || span_ % 2)
      throw ValueError("span must be even and not negative, not " + std::to_string(span_));
    for (size_t i = 0; i < std::size(kTypes); ++i)
      schedules_[i] = RowSchedule(attributes, tuning_of(kTypes[i]));
  }

  KernelId kernel(Inputs inputs) const override { return {inputs[kX].dtype, {isa_}}; }

  void infer(Inputs inputs, Outputs outputs) const override {
    const attention::View x = layout_.view(inputs[kX].shape);
    Shape heads;
    heads.assign(x.dims, 4);
    const int64_t span = span_of(heads);
    if (span > heads.back())
      throw ValueError("the heads of X " + heads.text() + " are shorter than the span");
    if (span % 2)
      throw ValueError("the heads of X " + heads.text() + " have an odd size, and so no halves");
    Shape& y = outputs[0].shape = heads;
    for (const auto& [index, name] : {std::pair{kCos, "Cos"}, {kSin, "Sin"}}) {
      const Shape& table = inputs[index].shape;
      bool fits = table.rank() <= 4 && dim_from_end(table, 1) == span;
      for (size_t back = 2; back <= 4; ++back)
        fits &= broadcast_with(y[4 - back], dim_from_end(table, back));
      if (!fits) {
        throw ValueError(std::string(name) + " has shape " + table.text() +
                         " but the heads of X have shape " + heads.text() + "; it must end in " +
                         std::to_string(span) + ", and broadcast before");
      }
    }
  }

  void run(const Call& call) const override {
    const Inputs inputs = call.inputs;
    const Tensor& y = call.outputs[0];
    if (y.shape.elements() == 0) return;
    const attention::View x = layout_.view(inputs[kX].shape);
    const Shape cos = broadcast_strides(inputs[kCos].shape, 4),
                sin = broadcast_strides(inputs[kSin].shape, 4), out = broadcast_strides(y.shape, 4);
    const RotaryKernels& table = rotary_kernels_for(isa_);
    const Kernel kernels[] = {table.f32, table.f16, table.bf16};
    const size_t type = std::ranges::find(kTypes, y.dtype) - kTypes;
    // X is read in the order in which it lies: all of a token's heads, or all of a head's tokens.
    const int inner =
        y.shape[kLength] == 1 || x.strides[kHeads] < x.strides[kLength] ? kHeads : kLength;
    const int outer = kHeads + kLength - inner;
    const int64_t runs = y.shape[kBatch] * y.shape[outer], span = span_of(y.shape);
    schedules_[type].run(runs, y.shape.elements() / runs, call.parallel, [&](Range part) {
      for (int64_t run = part.first; run < part.end(); ++run) {
        const int64_t batch = run / y.shape[outer], place = run % y.shape[outer];
        const auto at = [&](const Tensor& tensor, const auto& strides, int64_t start = 0) {
          const int64_t offset = start + batch * strides[kBatch] + place * strides[outer];
          return tensor.as<char>() + offset * size_of(y.dtype);
        };
        kernels[type]({at(inputs[kX], x.strides, x.start), at(inputs[kCos], cos),
                       at(inputs[kSin], sin), at(y, out), x.strides[inner], cos[inner], sin[inner],
                       out[inner], y.shape[inner], span / 2, y.shape[kSize] - span, neighbours_});
      }
    });
  }

 private:
  int64_t span_of(const Shape& heads) const { return span_ ? span_ : heads.back(); }

  Isa isa_;
  attention::Layout layout_;
  int64_t span_;
  bool neighbours_;
  RowSchedule schedules_[std::size(kTypes)];
};

NodeType rotate_type() {
  NodeType type{.name = "Rotate",
                .family = "rotary",
                .inputs = {{"X", "the heads"},
                           {"Cos", "ends in the span, and broadcasts with the heads before"},
                           {"Sin", "likewise"}},
                .outputs = {{"Y", "[batch, heads, length, size]"}},
                .signatures = {},
                .attributes = attention::Layout::attributes("x", /*is_input=*/true),
                .create = create<Rotate>};
  type.attributes.push_back(
      {"span", int64_t{0}, "how many of a head's first numbers turn; 0 for all"});
  type.attributes.push_back(
      {"neighbours", int64_t{0}, "1 pairs each two neighbours, and not the span's halves"});
  for (DType dtype : kTypes) {
    type.signatures.push_back({{dtype, dtype, dtype}, {dtype}});
    for (const TuningParameter& parameter : tuning_of(dtype)) type.tuning.push_back(parameter);
  }
  return type;
}

const NodeRegistration rotate_node(rotate_type());

}  // namespace
}  // namespace ow::rotary
