#include "runtime/node.h"

#include <deque>

#include "runtime/buffer.h"
#include "runtime/errors.h"

namespace ow {
namespace {

std::deque<NodeType>& registered() {
  static auto* const types = new std::deque<NodeType>;
  return *types;
}

std::string listed(std::span<const DType> dtypes) {
  std::string names;
  for (DType dtype : dtypes) {
    if (dtype != DType::undefined)
      names += std::string(names.empty() ? "" : ", ") + long_name(dtype);
  }
  return "(" + names + ")";
}

}  // namespace

NodeRegistration::NodeRegistration(NodeType type) { registered().push_back(std::move(type)); }

std::vector<const NodeType*> node_types() {
  std::vector<const NodeType*> types;
  for (const NodeType& type : registered()) types.push_back(&type);
  return types;
}

const NodeType& node_type(std::string_view name) {
  for (const NodeType& type : registered()) {
    if (name == type.name) return type;
  }
  throw ValueError("there is no operator ai.opwright::" + std::string(name));
}

template <class Action>
auto CheckedNode::labelled(const Action& action) const {
  try {
    return action();
  } catch (const ValueError& error) {
    throw ValueError(label_ + ": " + error.what());
  } catch (const TypeError& error) {
    throw TypeError(label_ + ": " + error.what());
  }
}

CheckedNode::CheckedNode(const NodeType& type, const Attributes& attributes, std::string label)
    : type_(type), label_(label.empty() ? type.name : std::move(label)) {
  node_ = labelled([&] { return type.create(attributes); });
}

bool CheckedNode::absorb(size_t index, const Tensor& constant) {
  const auto takes_it = [&](const Signature& s) { return s.inputs[index] == constant.dtype; };
  if (index >= input_count() || absorbed(index) ||
      std::none_of(type_.signatures.begin(), type_.signatures.end(), takes_it) ||
      !labelled([&] { return node_->absorb(index, constant); })) {
    return false;
  }
  absorbed_[index] = constant.dtype;
  return true;
}

const Signature& CheckedNode::match(Inputs inputs) const {
  std::array<DType, kMostInputs> given = absorbed_;
  for (size_t i = 0; i < input_count(); ++i) {
    if (!absorbed(i)) given[i] = inputs[i].dtype;
    if (i < type_.required_inputs && given[i] == DType::undefined) {
      throw ValueError(std::string("input ") + type_.inputs[i] + " is missing");
    }
  }
  const auto agrees = [](DType wanted, DType got) {
    return got == wanted || got == DType::undefined;
  };
  for (const Signature& signature : type_.signatures) {
    if (std::equal(signature.inputs.begin(), signature.inputs.end(), given.begin(), agrees)) {
      return signature;
    }
  }
  std::string accepted;
  for (const Signature& signature : type_.signatures) {
    accepted += (accepted.empty() ? "" : ", ") + listed(signature.inputs);
  }
  throw TypeError("the input types " + listed(given) + " are not supported; use one of " +
                  accepted);
}

void CheckedNode::infer(Inputs inputs, Outputs outputs) const {
  labelled([&] {
    const Signature& signature = match(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].dtype = signature.outputs[i];
      outputs[i].shape.resize(0);
    }
    node_->infer(inputs, outputs);
    for (const Tensor& output : outputs) require_memory(output.bytes());
  });
}

}  // namespace ow
