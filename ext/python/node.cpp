// One node, called on arrays.

#include "runtime/node.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "ort/kernel.h"
#include "ort/prepared.h"
#include "python/arrays.h"
#include "python/bindings.h"
#include "python/shared_node.h"
#include "runtime/errors.h"

namespace ow::python {
namespace {

bool overlap(const Tensor& a, const Tensor& b) {
  const auto first = reinterpret_cast<uintptr_t>(a.data),
             second = reinterpret_cast<uintptr_t>(b.data);
  return a.bytes() > 0 && b.bytes() > 0 && first < second + b.bytes() && second < first + a.bytes();
}

void use_as_output(nb::handle array, Inputs inputs, Tensor& output) {
  Tensor given;
  view(array, given);
  if (given.dtype != output.dtype) {
    throw TypeError(std::string("out is ") + long_name(given.dtype) + " but the result is " +
                    long_name(output.dtype));
  }
  if (!(given.shape == output.shape)) {
    throw ValueError("out has shape " + given.shape.text() + " but the result has shape " +
                     output.shape.text());
  }
  if (!is_writable(array)) throw ValueError("out is read-only");
  for (const Tensor& input : inputs) {
    if (input.present() && overlap(input, given)) {
      throw ValueError("out overlaps an input; pass a separate array");
    }
  }
  output.data = given.data;
}

nb::object run(const SharedNode& shared, const nb::tuple& arrays, nb::handle out, int threads) {
  const CheckedNode& node = *shared.node;
  Tensor input_views[kMostInputs], output_views[kMostOutputs];
  const Inputs inputs(input_views, node.input_count());
  const Outputs outputs(output_views, node.output_count());
  if (arrays.size() > inputs.size()) throw ValueError("too many inputs");
  if (!out.is_none() && outputs.size() > 1) throw ValueError("out needs a node with one output");
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i].is_none() && !node.absorbed(i)) view(arrays[i], input_views[i]);
  }
  node.infer(inputs, outputs);

  CachedBuffer buffers[kMostOutputs];
  if (out.is_none()) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      buffers[i] = CachedBuffer(outputs[i].bytes());
      outputs[i].data = buffers[i].data();
    }
  } else {
    use_as_output(out, inputs, outputs[0]);
  }
  compute(threads, [&](const Parallel& parallel) { node.run(inputs, outputs, parallel); });

  if (!out.is_none()) return nb::borrow(out);
  if (outputs.size() == 1) return to_array(outputs[0], std::move(buffers[0]));
  nb::list results;
  for (size_t i = 0; i < outputs.size(); ++i)
    results.append(to_array(outputs[i], std::move(buffers[i])));
  return nb::tuple(results);
}

auto tuning_parameters() {
  using Row =
      std::tuple<std::string, std::string, std::string, int64_t, int64_t, int64_t, std::string>;
  std::map<std::string, Row> rows;
  for (const NodeType* type : node_types()) {
    for (const TuningParameter& p : type->tuning) {
      rows[p.key()] = {p.family,  long_name(p.dtype), p.name,   p.default_value,
                       p.minimum, p.maximum,          p.meaning};
    }
  }
  return rows;
}

}  // namespace

void bind_node(nb::module_& module) {
  using namespace nb::literals;
  using AttributeValues = std::map<std::string, Attributes::Value>;

  nb::class_<SharedNode>(module, "Node", "An ai.opwright operator with its attributes bound.")
      .def(
          "__init__",
          [](SharedNode* self, const std::string& op_type, const AttributeValues& values,
             const std::string& label) {
            Attributes attributes;
            for (const auto& [name, value] : values) attributes.set(name, value);
            new (self)
                SharedNode{std::make_shared<CheckedNode>(node_type(op_type), attributes, label)};
          },
          "op_type"_a, "attributes"_a, "label"_a = "")
      .def(
          "absorb",
          [](SharedNode& self, size_t index, nb::handle constant) {
            Tensor tensor;
            view(constant, tensor);
            return self.node->absorb(index, tensor);
          },
          "index"_a, "constant"_a, "Offer a constant input; true if the node kept its own copy.")
      .def("run", run, "inputs"_a, "out"_a.none() = nb::none(), "threads"_a = 0,
           nb::sig("def run(self, inputs: tuple[object, ...], out: object = None, threads: int = "
                   "0) -> typing.Any"));

  nb::class_<ort::PreparedHandle>(module, "PreparedHandle", "Lets ONNX Runtime find a Node by id.")
      .def(
          "__init__",
          [](ort::PreparedHandle* self, const SharedNode& shared, int threads) {
            new (self) ort::PreparedHandle({shared.node, threads});
          },
          "node"_a, "threads"_a)
      .def_prop_ro("id", &ort::PreparedHandle::id);

  module.def("hosted_name", ort::hosted_name, "op_type"_a,
             "What ONNX Runtime and saved models call an ai.opwright operator.");
  module.def("tuning_parameters", tuning_parameters,
             "By key: family, type, name, default, minimum, maximum and meaning.");
}

}  // namespace ow::python
