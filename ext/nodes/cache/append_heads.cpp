// AppendHeads: a decoder's cache with the new tokens' heads after it, read where they lie.
#include <cstring>

#include "nodes/attention/layout.h"
#include "runtime/cpu.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/schedule.h"

namespace ow {
namespace {

using attention::kBatch, attention::kHeads, attention::kLength, attention::kSize;

enum Input { kPast, kX };

RowSchedule::Parameters tuning() {
  return RowSchedule::parameters("append_heads", DType::f32, 32768, 16384);
}

// For a past that has left the CPU's caches since the last token.
void copy_in_streams(float* to, const float* from, int64_t count) {
  constexpr int64_t kStreams = 4, kLine = 16, kFewestLines = 32;
  const int64_t lines = count / kStreams / kLine;
  // An odd number of lines keeps the streams out of each other's cache sets.
  const int64_t length = lines < kFewestLines ? 0 : ((lines - 1) | 1) * kLine;
  for (int64_t at = 0; at < length; at += kLine) {
    for (int64_t place = at; place < kStreams * length; place += length)
      std::memcpy(to + place, from + place, kLine * sizeof(float));
  }
  std::copy(from + kStreams * length, from + count, to + kStreams * length);
}

class AppendHeads final : public Node {
 public:
  explicit AppendHeads(const Attributes& attributes)
      : layout_(attributes, "x"), schedule_(attributes, tuning()) {}

  KernelId kernel(Inputs) const override { return {DType::f32, {Isa::scalar}}; }

  void infer(Inputs inputs, Outputs outputs) const override {
    const Shape& past = inputs[kPast].shape;
    Shape heads;
    heads.assign(layout_.view(inputs[kX].shape).dims, 4);
    const auto agree = [&](int axis) { return past[axis] == heads[axis]; };
    // ONNX Runtime's Concat takes an empty cache of any batch, and programs feed such ones.
    if (past.rank() != 4 ||
        !(past.elements() == 0 || (agree(kBatch) && agree(kHeads) && agree(kSize)))) {
      throw ValueError("the cache has shape " + past.text() + " but the new heads have shape " +
                       heads.text() + "; they may differ only in their length");
    }
    heads[kLength] += past[kLength];
    outputs[0].shape = heads;
  }

  void run(const Call& call) const override {
    const Tensor &past = call.inputs[kPast], &y = call.outputs[0];
    if (y.shape.elements() == 0) return;
    const attention::View x = layout_.view(call.inputs[kX].shape);
    const int64_t heads = y.shape[kHeads], size = y.shape[kSize];
    const int64_t kept = past.shape[kLength] * size, whole = y.shape[kLength] * size;
    schedule_.run(y.shape[kBatch] * heads, whole, call.parallel, [&](Range part) {
      for (int64_t head = part.first; head < part.end(); ++head) {
        float* const out = y.as<float>() + head * whole;
        if (past.shape.elements() == 0) {
          std::fill_n(out, kept, 0.0f);
        } else if (this_cpu().prefers_streams) {
          copy_in_streams(out, past.as<float>() + head * kept, kept);
        } else {
          std::copy_n(past.as<float>() + head * kept, kept, out);
        }
        const int64_t first =
            x.start + head / heads * x.strides[kBatch] + head % heads * x.strides[kHeads];
        for (int64_t token = 0; token < x.dims[kLength]; ++token) {
          std::copy_n(call.inputs[kX].as<float>() + first + token * x.strides[kLength], size,
                      out + kept + token * size);
        }
      }
    });
  }

 private:
  attention::Layout layout_;
  RowSchedule schedule_;
};

NodeType append_heads_type() {
  const auto parameters = tuning();
  return {.name = "AppendHeads",
          .family = "append_heads",
          .inputs = {{"Past", "[batch, heads, length, size]"}, {"X", "the new tokens' heads"}},
          .outputs = {{"Present", "as Past, with both lengths"}},
          .signatures = {{{DType::f32, DType::f32}, {DType::f32}}},
          .attributes = attention::Layout::attributes("x", /*is_input=*/true),
          .tuning = {parameters.begin(), parameters.end()},
          .create = create<AppendHeads>};
}

const NodeRegistration append_heads_node(append_heads_type());

}  // namespace
}  // namespace ow
