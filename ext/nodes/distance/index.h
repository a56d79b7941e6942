// Points that are kept between searches, with their codes where those can help.
#pragma once

#include <atomic>
#include <memory>

#include "nodes/distance/search.h"

namespace ow {

// Never changes once made, so any number of threads may search it while it is being extended.
class PointIndex {
 public:
  // With no points. The attributes are a NearestNeighbors node's.
  PointIndex(const Attributes& attributes, DType dtype, int64_t features);

  static bool uses_codes(const Metric& metric, Points points, int64_t k);

  // With a copy of these points after its own, and room for `expected` in all. The two share their
  // memory where they can.
  PointIndex extended(Points more, const Parallel& parallel, int64_t expected = 0) const;
  // Lets equal indexes hold their memory once.
  void share();

  Points points() const { return points_; }
  size_t bytes() const;
  KernelId kernel(DType queries) const {
    return {computed_in(queries, points_.dtype), {settings_.isa}};
  }

  size_t workspace(Points queries, int64_t k, const Parallel& parallel) const;
  // Returns whether codes did the work.
  bool search(Points queries, int64_t k, void* values, int64_t* indices, const Parallel& parallel,
              void* workspace) const;

 private:
  struct Storage;
  // Searches whose codes did not pay are followed by a few that do not try them.
  struct Luck {
    std::atomic<int> failures{0}, rest{0};
  };

  DistanceSettings settings_;
  Target target_;
  Points points_;
  int64_t coded_ = 0;
  std::shared_ptr<Storage> storage_;
  std::shared_ptr<Luck> luck_;
};

}  // namespace ow
