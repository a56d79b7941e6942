#include "nodes/distance/index.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>

#include <optional>

#include "python/arrays.h"
#include "python/bindings.h"
#include "runtime/errors.h"

namespace ow::python {
namespace {

Tensor floats_of(nb::handle array) {
  Tensor tensor;
  view(array, tensor);
  if (size_of(tensor.dtype) < 2 || tensor.dtype == DType::i32 || tensor.dtype == DType::i64)
    throw TypeError("expected floating-point rows");
  return tensor;
}

Shape shape_of(const PointIndex& index) { return {index.points().count, index.points().features}; }

PointIndex extended(const PointIndex& index, nb::handle array, int64_t expected, int threads) {
  const Tensor more = floats_of(array);
  check_point_sets(more.shape, shape_of(index));
  if (more.dtype != index.points().dtype) throw TypeError("expected rows of the index's own type");
  std::optional<PointIndex> result;
  compute(threads, [&](const Parallel& parallel) {
    result = index.extended(Points::of(more), parallel, expected);
  });
  return *result;
}

nb::tuple search(const PointIndex& index, nb::handle array, int64_t k, int threads) {
  const Tensor given = floats_of(array);
  Search::check(given.shape, shape_of(index), k);
  const Points queries = Points::of(given);
  const KernelId kernel = index.kernel(queries.dtype);
  const Tensor values{kernel.dtype, {queries.count, k}}, indices{DType::i64, {queries.count, k}};
  require_memory(indices.bytes());
  CachedBuffer for_values(values.bytes()), for_indices(indices.bytes());
  UsageCounter::of("knn").add(kernel);
  bool coded = false;
  compute(threads, [&](const Parallel& parallel) {
    const CachedBuffer workspace(index.workspace(queries, k, parallel));
    coded = index.search(queries, k, for_values.data(), static_cast<int64_t*>(for_indices.data()),
                         parallel, workspace.data());
  });
  return nb::make_tuple(to_array(values, std::move(for_values)),
                        to_array(indices, std::move(for_indices)), coded);
}

nb::object copy_points(const PointIndex& index) {
  const Tensor matrix{index.points().dtype, shape_of(index)};
  CachedBuffer buffer(matrix.bytes());
  std::copy_n(index.points().row(0), matrix.bytes(), static_cast<char*>(buffer.data()));
  return to_array(matrix, std::move(buffer));
}

}  // namespace

void bind_index(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<PointIndex>(module, "PointIndex", "Points and their codes. It never changes.")
      .def(
          "__init__",
          [](PointIndex* self, const std::map<std::string, Attributes::Value>& values,
             const std::string& dtype, int64_t features) {
            Attributes attributes{{"k", int64_t{1}}};
            for (const auto& [name, value] : values) attributes.set(name, value);
            new (self) PointIndex(attributes.completed(node_type("NearestNeighbors").attributes),
                                  dtype_named(dtype), features);
          },
          "attributes"_a, "dtype"_a, "features"_a)
      .def("extended", extended, "points"_a, "expected"_a, "threads"_a)
      .def("search", search, "queries"_a, "k"_a, "threads"_a,
           nb::sig("def search(self, queries: object, k: int, threads: int) -> tuple[typing.Any, "
                   "typing.Any, bool]"),
           "The values, the indices, and whether the codes did the work.")
      .def("points", copy_points, nb::sig("def points(self) -> typing.Any"))
      .def_prop_ro("count", [](const PointIndex& self) { return self.points().count; })
      .def_prop_ro("bytes", &PointIndex::bytes);
}

}  // namespace ow::python
