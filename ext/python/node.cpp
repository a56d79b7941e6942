// One node, called on arrays.

#include "runtime/node.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "nodes/compiled/entries.h"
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

void view_all(const CheckedNode& node, const nb::tuple& arrays, std::span<Tensor> inputs) {
  if (arrays.size() > inputs.size()) throw ValueError("too many inputs");
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (!arrays[i].is_none() && !node.absorbed(i)) view(arrays[i], inputs[i]);
  }
}

nb::object run(const SharedNode& shared, const nb::tuple& arrays, nb::handle out, int threads,
               std::optional<size_t> wanted) {
  const CheckedNode& node = *shared.node;
  Tensors input_views(node.input_count()), output_views(node.output_count());
  const std::span<Tensor> inputs = input_views.all(), outputs = output_views.all();
  const size_t count = std::min(wanted.value_or(outputs.size()), outputs.size());
  if (!out.is_none() && count != 1) throw ValueError("out needs a node with one output");
  view_all(node, arrays, inputs);
  node.infer(inputs, outputs);
  for (size_t i = count; i < outputs.size(); ++i) {
    if (!node.type().outputs[i].optional) throw ValueError("only optional outputs can be left out");
    outputs[i] = {};
  }

  SmallArray<CachedBuffer> storage(count);
  const std::span<CachedBuffer> buffers = storage.all();
  if (out.is_none()) {
    for (size_t i = 0; i < count; ++i) {
      buffers[i] = CachedBuffer(outputs[i].bytes());
      outputs[i].data = buffers[i].data();
    }
  } else {
    use_as_output(out, inputs, outputs[0]);
  }
  compute(threads, [&](const Parallel& parallel) { node.run(inputs, outputs, parallel); });

  if (!out.is_none()) return nb::borrow(out);
  if (count == 1) return to_array(outputs[0], std::move(buffers[0]));
  nb::list results;
  for (size_t i = 0; i < count; ++i) results.append(to_array(outputs[i], std::move(buffers[i])));
  return nb::tuple(results);
}

// None for an input that is absent.
using TypeNames = std::vector<std::optional<std::string>>;

// Tensors with nothing but a type.
std::vector<Tensor> typed(const CheckedNode& node, const TypeNames& names) {
  std::vector<Tensor> inputs(node.input_count());
  if (names.size() > inputs.size()) throw ValueError("too many inputs");
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i]) inputs[i].dtype = dtype_named(*names[i]);
  }
  return inputs;
}

size_t workspace(const SharedNode& shared, const TypeNames& names,
                 const std::vector<std::vector<int64_t>>& shapes, int threads) {
  std::vector<Tensor> inputs = typed(*shared.node, names), outputs(shared.node->output_count());
  for (size_t i = 0; i < std::min(shapes.size(), inputs.size()); ++i) {
    inputs[i].shape.assign(shapes[i].data(), shapes[i].size());
  }
  shared.node->infer_any_size(inputs, outputs);
  return shared.node->workspace(inputs, PoolParallel(threads));
}

using BundledStep = std::tuple<const ort::PreparedHandle*, std::vector<int>, std::vector<bool>>;

std::unique_ptr<ort::PreparedHandle> bundle(int given, const std::vector<BundledStep>& steps,
                                            std::vector<int> results) {
  std::vector<Steps::Spec> specs;
  int threads = 0;
  for (const auto& [handle, inputs, wanted] : steps) {
    const ort::Prepared one = handle ? handle->prepared() : ort::Prepared{};
    if (!one.node) throw ValueError("each step of a bundle must be a single node");
    specs.push_back({one.node, inputs, wanted, one.constants});
    threads = one.threads;
  }
  const auto all = std::make_shared<const Steps>(given, std::move(specs), std::move(results));
  return std::make_unique<ort::PreparedHandle>(ort::Prepared{nullptr, {}, threads, all});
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
          [](SharedNode& self, const nb::tuple& constants) {
            std::vector<Tensor> inputs(self.node->input_count());
            view_all(*self.node, constants, inputs);
            return self.node->absorb(inputs);
          },
          "constants"_a, nb::sig("def absorb(self, constants: tuple[object, ...]) -> list[int]"),
          "Offer the constant inputs, with None for the others; returns those that it has kept.")
      .def(
          "kernel_name",
          [](const SharedNode& self, const TypeNames& dtypes) {
            return self.node->kernel_name(typed(*self.node, dtypes));
          },
          "dtypes"_a, "The usage name of what runs on inputs of these types.")
      .def(
          "features",
          [](const SharedNode& self, const TypeNames& dtypes) {
            return names_of(self.node->features(typed(*self.node, dtypes)));
          },
          "dtypes"_a, "The CPU's features that it may use on inputs of these types.")
      .def("workspace", workspace, "dtypes"_a, "shapes"_a, "threads"_a = 0,
           "The bytes that one call needs besides its outputs and each worker's scratch.")
      .def("run", run, "inputs"_a, "out"_a.none() = nb::none(), "threads"_a = 0,
           "outputs"_a.none() = nb::none(),
           nb::sig("def run(self, inputs: tuple[object, ...], out: object = None, threads: int = "
                   "0, outputs: int | None = None) -> typing.Any"));

  module.def(
      "add_compiled_kernel",
      [](uintptr_t address, const std::string& family, const std::string& dtype,
         const std::string& isa, int outputs) {
        return compiled::add_entry({reinterpret_cast<compiled::Entry>(address),
                                    family,
                                    {dtype_named(dtype), {resolve_target(isa).isa}},
                                    outputs});
      },
      "address"_a, "family"_a, "dtype"_a, "isa"_a, "outputs"_a,
      "The number by which a CompiledKernel node names the function at that address.");

  nb::class_<ort::PreparedHandle>(module, "PreparedHandle", "Lets ONNX Runtime find a Node by id.")
      .def(
          "__init__",
          [](ort::PreparedHandle* self, const SharedNode& shared, int threads,
             const nb::tuple& constants) {
            std::vector<Tensor> inputs(shared.node->input_count());
            view_all(*shared.node, constants, inputs);
            new (self) ort::PreparedHandle({shared.node, hold(inputs), threads});
          },
          "node"_a, "threads"_a, "constants"_a,
          nb::sig("def __init__(self, node: Node, threads: int, constants: tuple[object, ...]) -> "
                  "None"),
          "It copies the constants, which the graph then leaves out. The other inputs are None.")
      .def_static("bundle", &bundle, "given"_a, "steps"_a, "results"_a,
                  "One handle for several, which run in turn. The slots are as in a DirectPlan.")
      .def_prop_ro("id", &ort::PreparedHandle::id);
}

}  // namespace ow::python
