// The operators of the ai.opwright domain. Arrays, the direct plan and ONNX Runtime all run
// kernels through these, and Python asks them for their types, attributes and kernels' names, so
// each fact and each check is written once. The operators themselves are in nodes/.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/attributes.h"
#include "runtime/cache_lines.h"
#include "runtime/parallel.h"
#include "runtime/tensor.h"
#include "runtime/usage.h"

namespace ow {

// One entry for each declared input or output. Optional and absorbed ones may be absent.
using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

struct Signature {
  std::vector<DType> inputs;
  std::vector<DType> outputs;
};

struct Call {
  Inputs inputs;
  Outputs outputs;  // an optional one that nobody wants is absent
  const Parallel& parallel;
  void* workspace;  // as many bytes as the node asked for, 64-byte aligned
};

class Node {
 public:
  virtual ~Node() = default;

  // Chooses among signatures with the same inputs, by the node's attributes.
  virtual bool accepts(const Signature& /*signature*/) const { return true; }

  // Offers all the inputs that will never change; the others are absent. Returns those of which
  // the node has kept its own copy, packed as it likes. They are absent from now on.
  virtual std::vector<size_t> absorb(Inputs /*constants*/) { return {}; }

  // Of its kernels' usage names, where that is not its type's.
  virtual std::string family() const { return {}; }

  // What would run on inputs of these types. Their shapes and data may be missing.
  virtual KernelId kernel(Inputs inputs) const = 0;

  // The CPU's features that such a call may use.
  virtual Features features(Inputs inputs) const { return kernel(inputs).target.features; }

  // Checks the shapes (the types already match a signature) and sets the outputs' shapes.
  virtual void infer(Inputs inputs, Outputs outputs) const = 0;

  // The bytes that one call needs besides each worker's scratch. The inputs may lack their data.
  virtual size_t workspace(Inputs /*inputs*/, const Parallel& /*parallel*/) const { return 0; }

  // Fills outputs that infer shaped. Called from many threads at once.
  virtual void run(const Call& call) const = 0;
};

// An input or an output.
struct Port {
  std::string name;
  std::string meaning{};
  bool optional = false;
};

struct NodeType {
  std::string name;
  std::string family;  // of its kernels' usage names; empty if its calls are not counted
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Signature> signatures;
  std::vector<AttributeSpec> attributes{};  // besides the target's and the tuning parameters
  std::vector<TuningParameter> tuning{};
  size_t worker_bytes = 0;  // of worker_scratch()
  // For ONNX Runtime, where one of its optimisers would take the plain name for its own operator.
  std::string alias{};
  // Inputs that it may round to bfloat16 anyway. It then gets three twins, for values that pass
  // between our nodes in that type: with "_in", these inputs are bfloat16 where the rest is
  // float32; with "_out", the first output is; with "_in_out", both are.
  std::vector<size_t> narrow_inputs{};
  // Whether it gets the "_out" twin though it has no such inputs.
  bool narrows_output = false;
  // Whether the first output may lie where the first input does, if it has that type and shape.
  bool works_in_place = false;
  std::unique_ptr<Node> (*create)(const Attributes&);

  // ONNX Runtime tells overloads' outputs apart only by the first input's type, so a signature
  // that this would confuse with an earlier one gets a name of its own.
  std::string hosted_name(const Signature& signature) const;
};

template <class Operator>
std::unique_ptr<Node> create(const Attributes& attributes) {
  return std::make_unique<Operator>(attributes);
}

// Define one at namespace scope to make an operator known to every front.
struct NodeRegistration {
  explicit NodeRegistration(NodeType type);
};

std::vector<const NodeType*> node_types();
const NodeType& node_type(std::string_view name);

// A Node with the checks that all operators share. Its errors start with the label.
class CheckedNode {
 public:
  CheckedNode(const NodeType& type, const Attributes& attributes, std::string label = "");

  const NodeType& type() const { return type_; }
  size_t input_count() const { return type_.inputs.size(); }
  size_t output_count() const { return type_.outputs.size(); }

  // A constant of a type that no signature has is not offered.
  std::vector<size_t> absorb(Inputs constants);
  bool absorbed(size_t index) const { return absorbed_[index] != DType::undefined; }

  // These three read only the inputs' types, and throw TypeError for those that it does not take.
  const Signature& signature(Inputs inputs) const;
  std::string kernel_name(Inputs inputs) const;
  Features features(Inputs inputs) const;

  // Sets the type and shape of each output. The caller then gives each its memory, or, for an
  // optional one, may make it absent.
  void infer(Inputs inputs, Outputs outputs) const;
  // The same, without refusing outputs that this machine could not hold.
  void infer_any_size(Inputs inputs, Outputs outputs) const;
  size_t workspace(Inputs inputs, const Parallel& parallel) const {
    return node_->workspace(inputs, parallel);
  }
  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const;

  void note_lines(CacheLines& lines) const;

 private:
  const Signature& match(Inputs inputs) const;
  template <class Action>
  auto labelled(const Action& action) const;

  const NodeType& type_;
  std::string label_;
  std::string family_;
  UsageCounter* usage_;
  std::unique_ptr<Node> node_;
  std::vector<const Signature*> accepted_;
  std::vector<DType> absorbed_;
};

}  // namespace ow
