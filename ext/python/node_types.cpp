// What each operator declares, for Python to build its schemas from.

#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/bindings.h"
#include "runtime/node.h"

namespace ow::python {
namespace {

using Names = std::vector<std::string>;

Names names_of(const std::vector<DType>& dtypes) {
  Names names;
  for (DType dtype : dtypes) names.push_back(long_name(dtype));
  return names;
}

}  // namespace

void bind_node_types(nb::module_& module) {
  nb::class_<Port>(module, "Port", "An input or an output.")
      .def_ro("name", &Port::name)
      .def_ro("meaning", &Port::meaning)
      .def_ro("optional", &Port::optional);
  nb::class_<AttributeSpec>(module, "AttributeSpec")
      .def_ro("name", &AttributeSpec::name)
      .def_ro("usual", &AttributeSpec::usual, "The default, or an example if it is required.")
      .def_ro("meaning", &AttributeSpec::meaning)
      .def_ro("allowed", &AttributeSpec::allowed)
      .def_ro("required", &AttributeSpec::is_required);
  nb::class_<TuningParameter>(module, "TuningParameter")
      .def_prop_ro("key", &TuningParameter::key)
      .def_ro("family", &TuningParameter::family)
      .def_prop_ro("dtype", [](const TuningParameter& self) { return long_name(self.dtype); })
      .def_ro("name", &TuningParameter::name)
      .def_ro("default", &TuningParameter::default_value)
      .def_ro("minimum", &TuningParameter::minimum)
      .def_ro("maximum", &TuningParameter::maximum)
      .def_ro("meaning", &TuningParameter::meaning);
  nb::class_<Signature>(module, "Signature")
      .def_prop_ro("inputs", [](const Signature& self) { return names_of(self.inputs); })
      .def_prop_ro("outputs", [](const Signature& self) { return names_of(self.outputs); });
  nb::class_<NodeType>(module, "NodeType")
      .def_ro("name", &NodeType::name)
      .def_ro("family", &NodeType::family)
      .def_ro("inputs", &NodeType::inputs)
      .def_ro("outputs", &NodeType::outputs)
      .def_ro("signatures", &NodeType::signatures)
      .def_ro("attributes", &NodeType::attributes)
      .def_ro("tuning", &NodeType::tuning)
      .def_ro("narrow_inputs", &NodeType::narrow_inputs)
      .def_ro("narrows_output", &NodeType::narrows_output)
      .def_ro("worker_bytes", &NodeType::worker_bytes)
      .def("hosted_name", &NodeType::hosted_name, nb::arg("signature"));

  module.def("node_types", [] {
    std::map<std::string, NodeType> types;
    for (const NodeType* type : node_types()) types.emplace(type->name, *type);
    return types;
  });
  module.def("short_names", [] {
    std::map<std::string, std::string> names;
    for (DType dtype : kDTypes) names[long_name(dtype)] = short_name(dtype);
    return names;
  });
}

}  // namespace ow::python
