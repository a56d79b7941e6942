// Each query's k nearest points, without the matrix of all distances.
#pragma once

#include "nodes/distance/sieve.h"

namespace ow {

struct Search {
  const DistanceSettings& settings;
  Points queries;
  Points points;
  int64_t k;
  DistancePlan plan{};
  const CodedPoints* coded = nullptr;  // needs plan.in_order

  // Throws ValueError unless the shapes fit, and k is between 1 and the number of points.
  static void check(const Shape& queries, const Shape& points, int64_t k);

  DType dtype() const { return computed_in(queries.dtype, points.dtype); }
  size_t workspace(const Parallel& parallel) const;
  // Fills [queries, k] of each, best first. Returns false if it tried codes and they did not pay.
  bool run(void* values, int64_t* indices, const Parallel& parallel, void* workspace) const;
};

}  // namespace ow
