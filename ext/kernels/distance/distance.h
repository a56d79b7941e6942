// The vector code behind CDist and NearestNeighbors. The loops around it are in nodes/.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"
#include "simd/inline.h"

namespace ow {

// What each feature's difference d contributes: d², |d|, |d|^p, or the largest |d|.
// `product` takes no difference but the two values' product, and `present` is d² unless that is
// NaN.
enum class Term { square, absolute, power, largest, product, present };
inline constexpr int kTerms = 6;

// What happens to the sum of the terms. Products are negated, so that the best is always least.
enum class Finish { none, root, half, negate };

// Rows of a matrix, or a run of features within each.
template <class T>
struct Rows {
  const T* data;
  int64_t count;
  int64_t stride;
};

inline constexpr int kRowsFetched = 8;

// With fewer features, storing the distances is the work, and lower tiles do that faster.
inline constexpr int kShallowFeatures = 8;

// The distances from each row of a to each row of b, over one run of features.
template <class T>
struct DistanceBlock {
  Rows<T> a;
  Rows<T> b;
  int64_t features;
  T* out;
  int64_t out_stride;
  bool resume;  // out holds the sums over the earlier features
  Finish finish;
  int twice_p;  // for Term::power
  bool prefetches_streams = true;
  // If given, one for each row of a. A result that cannot be below it may come out as infinity.
  const T* unwanted = nullptr;
  // From this address on, each packed tile may fetch as many bytes as kRowsFetched rows have.
  uintptr_t ahead = 0;
};

// A row has length 1 once multiplied by the one and then the other. Their product may overflow.
template <class T>
struct UnitScale {
  T coarse;
  T fine;
};

// What the expansion knows of each centred row. See nodes/distance/expansion.h.
template <class T>
struct RowSizes {
  T* squares = nullptr;
  T* limits = nullptr;  // until they are complete, the weighted sums of the squares

  OW_INLINE RowSizes from(int64_t row) const { return {squares + row, limits + row}; }
};

// The paired expansion packs rows of either side in multiples of this.
template <class T>
inline constexpr int kPairedStep = 64 / sizeof(T);

// A row and a column of a block in one number.
inline constexpr int kPlacesInRow = 1 << 16;
OW_INLINE constexpr int32_t place_of(int64_t row, int64_t column) {
  return row * kPlacesInRow + column;
}

// Between centred rows. The gap keeps them out of each other's cache sets, and tells the packer
// that there is no stream to prefetch.
OW_INLINE constexpr int64_t centred_stride(int64_t features) { return (features + 16) / 16 * 16; }

template <class T>
struct DistanceKernels {
  using Compute = void (*)(const DistanceBlock<T>&);
  // Appends the places of the distances that are in doubt, and returns the new end.
  using Expand = int32_t* (*)(const DistanceBlock<T>&, RowSizes<T> a, RowSizes<T> b,
                              int32_t* doubtful);
  // Adds to the sizes of all the lanes that it fills.
  using PackCentred = void (*)(Rows<T> rows, int64_t features, const T* centre, T* panels, T weight,
                               RowSizes<T> sizes);

  int lanes;
  int tile_rows;  // of A, in the packed kernels
  int shallow_tile_rows;
  int tile_columns;  // rows of B in one panel
  int group;         // rows of the longer side that the direct kernels take at once

  // Transposes b into panels: room for b.count, rounded up to tile_columns, times features.
  void (*pack)(Rows<T> b, int64_t features, T* panels);
  // One distance per lane, summed in feature order, so no blocking changes a bit. b.data is panels.
  Compute packed[kTerms];
  // The same bits straight from the inputs, for so few rows of A that panels would not pay.
  Compute ordered[kTerms];
  // One feature per lane, straight from the inputs. The bits depend on where features are cut.
  Compute direct[kTerms];

  void (*measure)(Rows<T> rows, int64_t features, UnitScale<T>* scales);
  void (*normalize)(Rows<T> rows, int64_t features, const UnitScale<T>* scales, T* out);

  void (*find_centre)(Rows<T> rows, int64_t features, T* centre);
  // Adds these features to the sizes too, if there are any.
  void (*centre)(Rows<T> rows, int64_t features, const T* centre, T* out, RowSizes<T> sizes);
  Expand combine;  // turns the products in `out` into distances
  // These three are null where the paired expansion has no kernels.
  PackCentred pack_centred_a, pack_centred_b;
  // a.data is panels too. Without `doubtful`, `out` gets the products, and features come in fours.
  Expand paired;
  T (*one_pair)(const T* a, const T* b, int64_t features, Finish finish);  // of Term::square

  // A bound that at least k of the values do not exceed, or infinity.
  T (*bound_smallest)(const T* values, int count, int64_t k);
  // Lists the positions of the values below `bound` (all of them if it is NaN), and returns how
  // many. Values that are NaN may be listed too.
  int (*find_below)(const T* values, int count, T bound, int32_t* positions);
};

// For one query against the codes of a few points. See nodes/distance/codes.h.
struct PointTerms {
  enum { excess, step, offset, error, length, count };  // each is an array, with one for each point
};
struct QueryTerms {
  float step, length, error;
  float limit;  // a point whose lower bound reaches this is ruled out
};
struct Sifting {
  const int32_t* sums;  // of the codes' products, a row for each query
  int64_t stride;
  const char* terms;  // of the first panel
  int64_t panel_bytes;
  int panel_columns;
  int points;  // in whole panels
};
struct Candidate {
  float bound;
  uint32_t point;
};
// Appends the points that may be under the limit, numbered from `first`. Returns the new end.
using Sift = Candidate* (*)(const Sifting&, int row, const QueryTerms&, uint32_t first, Candidate*);

OW_DECLARE_KERNELS(Sift, sift_kernel)
OW_DECLARE_KERNELS(DistanceKernels<float>, distance_f32)
OW_DECLARE_KERNELS(DistanceKernels<double>, distance_f64)

}  // namespace ow
