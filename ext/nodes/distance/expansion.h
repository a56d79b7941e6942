// Squared distances from one multiply-add for each feature, where subtracting first would take two
// turns in the same pipes. The bound stays that of the direct sum, (D + 2)·eps for D features.
//
// Let x and y be two rows less a common centre, u = eps / 2, and S = |x|² + |y|². Let W be the sum
// of (D - i)·(x[i]² + y[i]²) over the features i = 0, 1, ... Then S - 2 x·y is off from the squared
// distance d by at most u times the sum of
//   W                  for 2 x·y: the i-th product lies in D - i rounded sums
//   W / lanes + 6 S    for the squares, summed in lanes, and then across at most 16 of them
//   S + d              for putting the three together
//   2 S + d            for the rounding of x and y themselves.
// That is within the bound if 2 D·d >= (1 + 1 / lanes)·W + 9 S, which is a sum of one limit for
// each row. Pairs below it are near for their distance from the centre, and are subtracted after
// all.
#pragma once

#include <memory>
#include <vector>

#include "kernels/distance/distance.h"
#include "runtime/range.h"

namespace ow {

template <class T>
class Expansion {
 public:
  static constexpr int64_t kSamples = 16;  // of the rows of each side

  // Whether inputs of these sizes repay the centring.
  static bool suits(const DistanceKernels<T>& kernels, int64_t m, int64_t k, int64_t features);

  // From kSamples rows of A and then as many of B. Null if too many of their pairs are near.
  static std::unique_ptr<Expansion> fit(const DistanceKernels<T>& kernels,
                                        const std::vector<T>& samples);

  // Writes those features of the rows less the centre, centred_stride() apart.
  // The sizes, if given, are complete once all the features have come by in order.
  Rows<T> centre(Rows<T> rows, Range features, T* out, RowSizes<T> sizes) const;
  // The same into panels, by way of `room`, which holds one panel's rows and so stays in the cache.
  void pack(Rows<T> rows, Range features, T* room, T* panels, RowSizes<T> sizes) const;

 private:
  Expansion(const DistanceKernels<T>& kernels, int64_t features)
      : kernels_(&kernels), centre_(features) {}

  const DistanceKernels<T>* kernels_;
  std::vector<T> centre_;
};

}  // namespace ow
