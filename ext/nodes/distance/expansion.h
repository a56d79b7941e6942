// Squared distances from products of rows less a common centre, which takes fewer instructions than
// subtracting first. The bound stays that of the direct sum, (D + 2)·eps for D features: each row
// has a limit, and a result is within the bound if it exceeds the sum of its two rows' limits.
// Other pairs are near for their distance from the centre, and are subtracted after all.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "kernels/distance/distance.h"
#include "runtime/range.h"

namespace ow {

// Each derives its limits in a file of its name.
enum class ExpansionKind { none, plain, paired };

ExpansionKind expansion_for(Isa isa);  // on this CPU

// Whether m rows against k repay the centring.
bool expansion_repays(ExpansionKind kind, Isa isa, int64_t m, int64_t k, int64_t features);

template <class T>
class Expansion {
 public:
  static constexpr int64_t kSamples = 16;  // of the rows of each side
  // Up to here, errors of errors are well within kMargin.
  static constexpr int64_t kMostFeatures = 1 << 14;
  static constexpr double kMargin = 0.02;

  // They are complete once all the features have come by in order.
  struct Sizes {
    RowSizes<T> a, b;
    bool of_a_known;  // from an earlier block of B
  };

  virtual ~Expansion() = default;

  // Finds the centre of kSamples rows of A and as many of B. False if too many pairs are near.
  bool fit(const std::vector<T>& samples);

  virtual int64_t row_step() const = 0;
  // Centres those features of B into panels. `room` holds a panel's rows, centred_stride() apart.
  virtual void pack(Rows<T> rows, Range features, T* room, T* panels, RowSizes<T> sizes) const = 0;
  // Takes in those features, with `room` for the rows of A. After the last, block.out holds the
  // distances but for the places returned, for each of which `doubtful` needs room.
  virtual std::span<int32_t> multiply(const DistanceBlock<T>& block, Range features, Sizes sizes,
                                      T* room, int32_t* doubtful) const = 0;

 protected:
  // Subtracting from the start is faster if more sampled pairs than that are under their limits,
  // with the limits raised by that factor.
  struct Patience {
    int doubts;
    T caution;
  };

  Expansion(const DistanceKernels<T>& kernels, int64_t features, int64_t depth, Patience patience)
      : kernels_(kernels),
        features_(features),
        depth_(depth),
        centre_(features),
        patience_(patience) {}

  // Makes each limit that much of itself plus that much of the row's square.
  static void complete_limits(RowSizes<T> sizes, int64_t count, T of_limit, T of_square);

  const DistanceKernels<T>& kernels_;
  const int64_t features_, depth_;
  std::vector<T> centre_;

 private:
  const Patience patience_;
};

// For features that come in blocks of `depth`. Each is null where it has no kernels.
template <class T>
std::unique_ptr<Expansion<T>> plain_expansion(const DistanceKernels<T>&, int64_t features,
                                              int64_t depth);
template <class T>
std::unique_ptr<Expansion<T>> paired_expansion(const DistanceKernels<T>&, int64_t features,
                                               int64_t depth);

}  // namespace ow
