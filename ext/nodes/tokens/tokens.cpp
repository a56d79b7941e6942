// PackTokens takes the live tokens of a padded batch, and lays them end to end as a batch of one.
// UnpackTokens puts them back, with zeros between.
#include <cstring>

#include "runtime/broadcast.h"
#include "runtime/errors.h"
#include "runtime/node.h"

namespace ow {
namespace {

// The batch is the first axis, and the tokens lie along `axis`.
class TokenNode : public Node {
 public:
  explicit TokenNode(const Attributes& attributes) : axis_(*attributes.integer("axis")) {}

  KernelId kernel(Inputs inputs) const override { return {inputs[0].dtype, {Isa::scalar}}; }

 protected:
  void check(Inputs inputs) const {
    if (inputs[1].shape.rank() != 2) {
      throw ValueError("Live has shape " + inputs[1].shape.text() + ", not [batch, length]");
    }
    if (axis_ < 1 || axis_ >= static_cast<int64_t>(inputs[0].shape.rank())) {
      throw ValueError("X " + inputs[0].shape.text() + " has no tokens on axis " +
                       std::to_string(axis_));
    }
  }

  // All of them, if the data is missing.
  static int64_t count(const Tensor& live) {
    const uint8_t* flags = live.as<uint8_t>();
    const int64_t all = live.shape.elements();
    return flags ? all - std::count(flags, flags + all, 0) : all;
  }

  // visit(token, its place in `padded`, its place in `packed` or null, bytes)
  template <class Visit>
  void each_piece(const Tensor& live, const Tensor& padded, const Tensor& packed,
                  const Visit& visit) const {
    const Shape& shape = padded.shape;
    int64_t middle = 1, bytes = size_of(padded.dtype);
    for (int64_t axis = 1; axis < static_cast<int64_t>(shape.rank()); ++axis) {
      if (axis != axis_) (axis < axis_ ? middle : bytes) *= shape[axis];
    }
    const int64_t length = live.shape[1];
    for (int64_t part = 0; part < middle; ++part) {
      char* next = packed.as<char>() + part * packed.shape[axis_] * bytes;
      for (int64_t token = 0; token < live.shape.elements(); ++token) {
        const int64_t row = (token / length % shape[0] * middle + part) * shape[axis_] +
                            token % length % shape[axis_];
        const bool is_live = live.as<uint8_t>()[token];
        visit(token, padded.as<char>() + row * bytes, is_live ? next : nullptr, bytes);
        if (is_live) next += bytes;
      }
    }
  }

  int64_t axis_;
};

class PackTokens final : public TokenNode {
 public:
  using TokenNode::TokenNode;

  void infer(Inputs inputs, Outputs outputs) const override {
    check(inputs);
    const Shape &x = inputs[0].shape, &live = inputs[1].shape;
    if ((x[0] != 1 && x[0] != live[0]) || (x[axis_] != 1 && x[axis_] != live[1])) {
      throw ValueError("X " + x.text() + " does not broadcast to the tokens " + live.text());
    }
    outputs[0].shape = x;
    outputs[0].shape[0] = 1;
    outputs[0].shape[axis_] = count(inputs[1]);
  }

  void run(const Call& call) const override {
    if (call.outputs[0].bytes() == 0) return;
    each_piece(call.inputs[1], call.inputs[0], call.outputs[0],
               [](int64_t, const char* padded, char* packed, int64_t bytes) {
                 if (packed) std::memcpy(packed, padded, bytes);
               });
  }
};

class UnpackTokens final : public TokenNode {
 public:
  using TokenNode::TokenNode;

  void infer(Inputs inputs, Outputs outputs) const override {
    check(inputs);
    const Tensor &x = inputs[0], &live = inputs[1], &shown = inputs[2];
    if (x.shape[0] != 1 || (live.data && x.shape[axis_] != count(live))) {
      throw ValueError("X " + x.shape.text() +
                       " does not have one row for each token that Live marks");
    }
    if (shown.present() && !(shown.shape == live.shape)) {
      throw ValueError("Shown has shape " + shown.shape.text() + " but Live has " +
                       live.shape.text());
    }
    outputs[0].shape = x.shape;
    outputs[0].shape[0] = live.shape[0];
    outputs[0].shape[axis_] = live.shape[1];
  }

  void run(const Call& call) const override {
    if (call.outputs[0].bytes() == 0) return;
    const uint8_t* shown = call.inputs[2].as<uint8_t>();
    each_piece(call.inputs[1], call.outputs[0], call.inputs[0],
               [&](int64_t token, char* padded, const char* packed, int64_t bytes) {
                 if (packed && (!shown || shown[token])) {
                   std::memcpy(padded, packed, bytes);
                 } else {
                   std::memset(padded, 0, bytes);
                 }
               });
  }
};

template <class Operator>
NodeType token_type(const char* name, std::vector<Port> inputs) {
  NodeType type{.name = name,
                .family = "",
                .inputs = std::move(inputs),
                .outputs = {{"Y"}},
                .signatures = {},
                .attributes = {{"axis", int64_t{1}, "along which the tokens lie"}},
                .create = create<Operator>};
  for (DType dtype : kDTypes) {
    type.signatures.push_back({std::vector(type.inputs.size(), DType::boolean), {dtype}});
    type.signatures.back().inputs[0] = dtype;
  }
  return type;
}

const NodeRegistration pack(token_type<PackTokens>("PackTokens",
                                                   {{"X"}, {"Live", "[batch, length]"}}));
const NodeRegistration unpack(token_type<UnpackTokens>(
    "UnpackTokens",
    {{"X"}, {"Live", "[batch, length]"}, {"Shown", "tokens that it lacks get zeros too", true}}));

}  // namespace
}  // namespace ow
