// What the CDist and NearestNeighbors nodes share: their inputs, metric and tuning.
#pragma once

#include "nodes/distance/expansion.h"
#include "nodes/distance/metric.h"
#include "nodes/distance/points.h"
#include "runtime/node.h"

namespace ow {

struct DistanceTuning {
  int64_t parallel_threshold;
  int64_t block_size;
  int64_t max_workers;
};

// All but the outputs and `create`. The family is "cdist" or "knn".
NodeType distance_type(const char* name, const char* family, const char* default_metric,
                       std::vector<DType> further_outputs);

// A twin for arrays, whose inputs may be half, or differ in type. Nothing is widened as a whole.
NodeType mixed_twin(NodeType type);

struct DistanceSettings {
  DistanceSettings(const Attributes& attributes, const char* family);

  Metric metric;
  Isa isa;
  ExpansionKind expansion;
  DistanceTuning f32;
  DistanceTuning f64;
};

class DistanceNode : public Node {
 public:
  DistanceNode(const Attributes& attributes, const char* family) : settings_(attributes, family) {}

  KernelId kernel(Inputs inputs) const override {
    return {computed_in(inputs[0].dtype, inputs[1].dtype), {settings_.isa}};
  }

 protected:
  DistanceSettings settings_;
};

// Throws ValueError unless A is [M, N] and B is [K, N], with N at least 1.
void check_point_sets(const Shape& a, const Shape& b);

}  // namespace ow
