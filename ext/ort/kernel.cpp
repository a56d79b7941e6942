#include "ort/kernel.h"

#include "ort/api.h"
#include "ort/context.h"
#include "runtime/errors.h"

namespace ow::ort {
namespace {

void read_attribute(const KernelInfo* info, const std::string& name, Attributes& attributes) {
  int64_t integer = 0;
  const std::string failure =
      consume(api.KernelInfoGetAttribute_int64(info, name.c_str(), &integer));
  if (failure.empty()) return attributes.set(name, integer);
  float number = 0;
  if (consume(api.KernelInfoGetAttribute_float(info, name.c_str(), &number)).empty()) {
    return attributes.set(name, double{number});
  }
  size_t size = 0;
  if (consume(api.KernelInfoGetAttribute_string(info, name.c_str(), nullptr, &size)).empty()) {
    std::string text(size, '\0');
    check(api.KernelInfoGetAttribute_string(info, name.c_str(), text.data(), &size));
    text.pop_back();  // the terminator
    return attributes.set(name, std::move(text));
  }
  // Only the message tells an absent attribute from a list or a tensor.
  if (failure.find("don't match") != std::string::npos) {
    throw TypeError("attribute '" + name + "' must be a single number or string");
  }
}

Attributes read_attributes(const NodeType& type, const KernelInfo* info) {
  Attributes attributes;
  for (const char* name : {"prepared", "format_version"}) read_attribute(info, name, attributes);
  for (const char* name : kTargetAttributes) read_attribute(info, name, attributes);
  for (const AttributeSpec& spec : type.attributes) read_attribute(info, spec.name, attributes);
  for (const TuningParameter& parameter : type.tuning)
    read_attribute(info, parameter.key(), attributes);
  return attributes;
}

void offer_constants(const KernelInfo* info, CheckedNode& node) {
  size_t count = 0;
  check(api.KernelInfo_GetInputCount(info, &count));
  std::vector<Tensor> constants(count);
  for (size_t index = 0; index < count; ++index) {
    int is_constant = 0;
    const Value* value = nullptr;
    check(api.KernelInfoGetConstantInput_tensor(info, index, &is_constant, &value));
    if (is_constant && value) view(value, constants[index]);
  }
  node.absorb(constants);
}

}  // namespace

Kernel::Kernel(const NodeType& type, const KernelInfo* info) {
  const Attributes attributes = read_attributes(type, info);
  const int64_t version = attributes.integer("format_version").value_or(kFormatVersion);
  if (version > kFormatVersion) {
    throw ValueError("the model has opwright format " + std::to_string(version) +
                     " but this library reads up to " + std::to_string(kFormatVersion) +
                     "; upgrade opwright");
  }
  if (const auto id = attributes.integer("prepared")) {
    prepared_ = find_prepared(*id, &type);
    return;
  }
  auto node = std::make_shared<CheckedNode>(type, attributes);
  offer_constants(info, *node);
  prepared_ = {std::move(node), {}, 0};
}

void Kernel::compute(KernelContext* context) const {
  const CheckedNode& node = *prepared_.node;
  Tensors input_views(node.input_count()), output_views(node.output_count());
  const std::span<Tensor> inputs = input_views.all(), outputs = output_views.all();

  size_t given = 0;
  check(api.KernelContext_GetInputCount(context, &given));
  for (size_t index = 0; index < std::min(given, inputs.size()); ++index) {
    if (node.absorbed(index)) continue;
    const Value* value = nullptr;
    check(api.KernelContext_GetInput(context, index, &value));
    if (value) view(value, inputs[index]);
  }
  for (const HeldConstant& held : prepared_.constants) inputs[held.index] = held.tensor;
  node.infer(inputs, outputs);
  for (size_t index = 0; index < outputs.size(); ++index) {
    Tensor& output = outputs[index];
    Value* value = nullptr;
    check(api.KernelContext_GetOutput(context, index, output.shape.begin(), output.shape.rank(),
                                      &value));
    if (value) {
      check(api.GetTensorMutableData(value, &output.data));
    } else if (node.type().outputs[index].optional) {
      output = {};
    } else {
      throw ValueError(node.type().name + ": every output must be named");
    }
  }
  node.run(inputs, outputs, HostParallel(context, prepared_.threads));
}

}  // namespace ow::ort
