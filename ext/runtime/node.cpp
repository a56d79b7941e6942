#include "runtime/node.h"

#include <deque>

#include "runtime/buffer.h"
#include "runtime/errors.h"
#include "runtime/x87.h"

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
  return std::string("(") + names + ")";
}

NodeType twin(NodeType type, bool narrow_in, bool narrow_out) {
  const std::string suffix = std::string(narrow_in ? "_in" : "") + (narrow_out ? "_out" : "");
  type.name += suffix;
  if (!type.alias.empty()) type.alias += suffix;
  std::erase_if(type.signatures, [](const Signature& signature) {
    return signature.outputs[0] != DType::f32 ||
           std::ranges::count(signature.inputs, DType::f16) > 0;
  });
  for (Signature& signature : type.signatures) {
    if (narrow_out) signature.outputs[0] = DType::bf16;
    for (size_t index : type.narrow_inputs) {
      if (narrow_in) signature.inputs[index] = DType::bf16;
    }
  }
  type.narrow_inputs.clear();
  return type;
}

}  // namespace

std::string NodeType::hosted_name(const Signature& signature) const {
  std::string result = alias.empty() ? name : alias;
  const auto alike = [&](const Signature& s) { return s.inputs[0] == signature.inputs[0]; };
  if (std::ranges::find_if(signatures, alike)->outputs != signature.outputs) {
    for (DType dtype : signature.outputs) result += std::string("_") + short_name(dtype);
  }
  return result;
}

NodeRegistration::NodeRegistration(NodeType type) {
  if (!type.narrow_inputs.empty()) {
    for (int ends = 1; ends < 4; ++ends) registered().push_back(twin(type, ends & 1, ends & 2));
  } else if (type.narrows_output) {
    registered().push_back(twin(type, false, true));
  }
  registered().push_back(std::move(type));
}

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
    : type_(type),
      label_(label.empty() ? type.name : std::move(label)),
      absorbed_(type.inputs.size()) {
  node_ = labelled([&] { return type.create(attributes.completed(type.attributes)); });
  family_ = node_->family().empty() ? type.family : node_->family();
  usage_ = family_.empty() ? nullptr : &UsageCounter::of(family_);
  for (const Signature& signature : type.signatures) {
    if (node_->accepts(signature)) accepted_.push_back(&signature);
  }
  if (accepted_.empty()) throw TypeError(label_ + ": no types go with these attributes");
}

std::vector<size_t> CheckedNode::absorb(Inputs constants) {
  std::vector<Tensor> offered(input_count());
  for (size_t i = 0; i < std::min(constants.size(), offered.size()); ++i) {
    const auto takes_it = [&](const Signature* s) { return s->inputs[i] == constants[i].dtype; };
    if (!absorbed(i) && std::ranges::any_of(accepted_, takes_it)) offered[i] = constants[i];
  }
  const std::vector<size_t> kept = labelled([&] { return node_->absorb(offered); });
  for (size_t index : kept) absorbed_[index] = offered[index].dtype;
  return kept;
}

const Signature& CheckedNode::match(Inputs inputs) const {
  const auto given = [&](size_t i) { return absorbed(i) ? absorbed_[i] : inputs[i].dtype; };
  for (size_t i = 0; i < input_count(); ++i) {
    if (!type_.inputs[i].optional && given(i) == DType::undefined) {
      throw ValueError("input " + type_.inputs[i].name + " is missing");
    }
  }
  for (const Signature* signature : accepted_) {
    size_t i = 0;
    while (i < input_count() && (given(i) == signature->inputs[i] || given(i) == DType::undefined))
      ++i;
    if (i == input_count()) return *signature;
  }
  std::vector<DType> types;
  for (size_t i = 0; i < input_count(); ++i) types.push_back(given(i));
  std::string accepted;
  for (const Signature* signature : accepted_) {
    accepted += (accepted.empty() ? "" : ", ") + listed(signature->inputs);
  }
  throw TypeError("the input types " + listed(types) + " are not supported; use one of " +
                  accepted);
}

const Signature& CheckedNode::signature(Inputs inputs) const {
  return *labelled([&] { return &match(inputs); });
}

Features CheckedNode::features(Inputs inputs) const {
  signature(inputs);
  return node_->features(inputs);
}

std::string CheckedNode::kernel_name(Inputs inputs) const {
  signature(inputs);
  return usage_name(family_, node_->kernel(inputs));
}

void CheckedNode::run(Inputs inputs, Outputs outputs, const Parallel& parallel) const {
  if (usage_) usage_->add(node_->kernel(inputs));
  release_x87_registers();
  const size_t bytes = node_->workspace(inputs, parallel);
  // Between large products malloc's lists are out of the cache, and the stack is not.
  if (bytes < kSmallestCached) {
    constexpr size_t kAlignmentBits = 8 * 64;
    void* const workspace = __builtin_alloca_with_align(bytes, kAlignmentBits);
    return node_->run({inputs, outputs, parallel, workspace});
  }
  const CachedBuffer workspace(bytes);
  node_->run({inputs, outputs, parallel, workspace.data()});
}

void CheckedNode::note_lines(CacheLines& lines) const {
  constexpr size_t kUsualNodeBytes = 1024;  // a prefetch beyond its end does no harm
  lines.add(this, sizeof *this), lines.add(node_.get(), kUsualNodeBytes);
  lines.add(accepted_), lines.add(absorbed_);
  lines.add(&type_, sizeof type_), lines.add(type_.inputs);
}

void CheckedNode::infer(Inputs inputs, Outputs outputs) const {
  infer_any_size(inputs, outputs);
  labelled([&] {
    for (const Tensor& output : outputs) require_memory(output.bytes());
  });
}

void CheckedNode::infer_any_size(Inputs inputs, Outputs outputs) const {
  labelled([&] {
    const Signature& signature = match(inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      outputs[i].dtype = signature.outputs[i];
      outputs[i].shape.resize(0);
    }
    node_->infer(inputs, outputs);
  });
}

}  // namespace ow
