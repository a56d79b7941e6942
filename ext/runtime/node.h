// The operators of the ai.opwright domain. Arrays, the direct plan and ONNX Runtime all run
// kernels through these, so each check is written once. The operators themselves are in nodes/.
#pragma once

#include <array>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/attributes.h"
#include "runtime/parallel.h"
#include "runtime/tensor.h"

namespace ow {

inline constexpr size_t kMostInputs = 4;
inline constexpr size_t kMostOutputs = 2;

// Inputs has one entry per declared input; optional and absorbed ones may be absent.
using Inputs = std::span<const Tensor>;
using Outputs = std::span<Tensor>;

class Node {
 public:
  virtual ~Node() = default;

  // Offers an input that will never change. Returning true means that the node has kept its own
  // copy, packed as it likes, and that the input is absent from now on.
  virtual bool absorb(size_t /*index*/, const Tensor& /*constant*/) { return false; }

  // Checks the shapes (the types already match a signature) and sets the outputs' shapes.
  virtual void infer(Inputs inputs, Outputs outputs) const = 0;

  // Fills outputs that infer shaped. Called from many threads at once.
  virtual void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const = 0;
};

struct Signature {
  std::vector<DType> inputs;
  std::vector<DType> outputs;  // must follow from the first input's type: ONNX Runtime insists
};

struct NodeType {
  const char* name;
  std::vector<const char*> inputs;
  size_t required_inputs;
  std::vector<Signature> signatures;
  std::vector<const char*> attributes;  // besides "isa" and the tuning parameters
  std::vector<TuningParameter> tuning;
  std::unique_ptr<Node> (*create)(const Attributes&);
};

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
  bool absorb(size_t index, const Tensor& constant);
  bool absorbed(size_t index) const { return absorbed_[index] != DType::undefined; }

  // Sets the type and shape of each output. The caller then gives each its memory.
  void infer(Inputs inputs, Outputs outputs) const;
  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const {
    node_->run(inputs, outputs, parallel);
  }

  size_t input_count() const { return type_.inputs.size(); }
  size_t output_count() const { return type_.signatures.front().outputs.size(); }

 private:
  const Signature& match(Inputs inputs) const;
  template <class Action>
  auto labelled(const Action& action) const;

  const NodeType& type_;
  std::string label_;
  std::unique_ptr<Node> node_;
  std::array<DType, kMostInputs> absorbed_{};
};

}  // namespace ow
