// The metrics of CDist and NearestNeighbors, as SciPy defines them.
#pragma once

#include <limits>

#include "kernels/distance/distance.h"
#include "runtime/attributes.h"

namespace ow {

struct Metric {
  static std::vector<AttributeSpec> attributes(const char* default_name, bool inner_product);

  // Reads those attributes. Throws ValueError for a bad p.
  explicit Metric(const Attributes& attributes);

  Term term = Term::square;
  Finish finish = Finish::none;
  bool unit_rows = false;  // cosine
  double p = 2;            // for Term::power
  int twice_p = 0;         // 0 where the kernels cannot raise to p by products and a square root
};

// Has a sum of powers kept all its digits?
template <class T>
bool is_in_range(T sum) {
  using Limits = std::numeric_limits<T>;
  return sum >= Limits::min() / Limits::epsilon() && sum <= Limits::max();
}

// The Minkowski distance from its sum of powers. Where that sum has left the range of T, or is 0
// because no kernel computed it, this starts again from the rows.
template <class T>
T minkowski(T sum, const T* a, const T* b, int64_t features, const Metric& metric);

}  // namespace ow
