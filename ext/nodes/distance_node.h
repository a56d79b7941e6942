// What the CDist and NearestNeighbors nodes share: their inputs, metric and tuning.
#pragma once

#include "nodes/distance_metric.h"
#include "runtime/node.h"

namespace ow {

struct DistanceTuning {
  int64_t parallel_threshold;
  int64_t block_size;
  int64_t max_workers;
};

// The parameters of one family, "cdist" or "knn", for both types.
std::vector<TuningParameter> distance_parameters(const char* family);

struct DistanceSettings {
  DistanceSettings(const Attributes& attributes, const char* family, const char* default_metric);

  Metric metric;
  Isa isa;
  DistanceTuning f32;
  DistanceTuning f64;
};

// Throws ValueError unless A is [M, N] and B is [K, N], with N at least 1.
void check_point_sets(const Shape& a, const Shape& b);

}  // namespace ow
