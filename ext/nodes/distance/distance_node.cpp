#include "nodes/distance/distance_node.h"

#include <limits>

#include "nodes/distance/blocks.h"
#include "runtime/errors.h"
#include "runtime/pool.h"

namespace ow {
namespace {

std::array<TuningParameter, 3> parameters(const char* family, DType dtype) {
  // About where a second thread starts to repay waking it.
  const int64_t threshold =
      (family == std::string_view("knn") ? 8 << 20 : 16 << 20) / size_of(dtype);
  return {{
      {family, dtype, "parallel_threshold", threshold, 0, std::numeric_limits<int64_t>::max(),
       "Threads are used when M*K*N >= this, for inputs of shapes [M, N] and [K, N]."},
      {family, dtype, "block_size", kLargestDistanceBlock, 1 << 10, kLargestDistanceBlock,
       "Bytes of B that a worker packs at once, and keeps while the rows of A pass by."},
      {family, dtype, "max_workers", kMostThreads, 1, kMostThreads,
       "The most threads that one call uses."},
  }};
}

DistanceTuning tuned(const Attributes& attributes, const char* family, DType dtype) {
  const auto [threshold, block_size, max_workers] = parameters(family, dtype);
  return {attributes.tuned(threshold), attributes.tuned(block_size), attributes.tuned(max_workers)};
}

void check_matrix(const char* name, const Shape& shape) {
  if (shape.rank() == 2) return;
  throw ValueError(std::string("input ") + name +
                   " must have rank 2, a row per point, but has shape " + shape.text() +
                   "; reshape it to [points, features]");
}

}  // namespace

NodeType distance_type(const char* name, const char* family, const char* default_metric,
                       std::vector<DType> further_outputs) {
  NodeType type{.name = name,
                .family = family,
                .inputs = {{"A", "M points, as [M, N]"}, {"B", "K points, as [K, N]"}},
                .outputs = {},
                .signatures = {},
                .attributes = Metric::attributes(default_metric, family == std::string_view("knn")),
                .worker_bytes = kScratchBytes,
                .create = nullptr};
  for (DType dtype : {DType::f32, DType::f64}) {
    std::vector<DType> outputs{dtype};
    for (DType further : further_outputs) outputs.push_back(further);
    type.signatures.push_back({{dtype, dtype}, outputs});
    for (const TuningParameter& parameter : parameters(family, dtype))
      type.tuning.push_back(parameter);
  }
  return type;
}

NodeType mixed_twin(NodeType type) {
  type.name = "Mixed" + type.name;
  Signature signature = type.signatures[0];
  type.signatures.clear();
  for (DType a : {DType::f32, DType::f64, DType::f16, DType::bf16}) {
    for (DType b : {DType::f32, DType::f64, DType::f16, DType::bf16}) {
      signature.inputs = {a, b};
      signature.outputs[0] = computed_in(a, b);
      type.signatures.push_back(signature);
    }
  }
  return type;
}

DistanceSettings::DistanceSettings(const Attributes& attributes, const char* family)
    : metric(attributes),
      isa(attributes.target().isa),
      expansion(expansion_for(isa)),
      f32(tuned(attributes, family, DType::f32)),
      f64(tuned(attributes, family, DType::f64)) {}

void check_point_sets(const Shape& a, const Shape& b) {
  check_matrix("A", a);
  check_matrix("B", b);
  if (a[1] != b[1]) {
    throw ValueError("inputs A " + a.text() + " and B " + b.text() +
                     " differ in their number of features; give both the same number of columns");
  }
  if (a[1] == 0) {
    throw ValueError("inputs A " + a.text() + " and B " + b.text() +
                     " have no features; give each point at least one column");
  }
}

}  // namespace ow
