// For CPUs whose adders run beside their multipliers. After Winograd (1968), two features take two
// additions and one multiply-add:
//   (x₁ - y₁)² + (x₂ - y₂)² = (x₁ + x₂)² + (y₁ + y₂)² - 2 (x₁ + y₂)(x₂ + y₁).
// With the single features' x² + y² - 2 x y, the squared distance is d = Q(x) + Q(y) - 2 P(x, y).
//
// Let M be Q(x) + Q(y) with every value made positive. Over any features, it bounds both that sum
// and 2 |P|. P and Q start anew in each of B blocks of features. Let W be the sum of the block's M
// so far, after each group of four features, and after each one or two features outside a group.
// The result is off by at most eps / 2 times the sum of
//   3 W + 2 M      for P: three rounded sums in a group, and the factors of the pairs
//   W + 3 M        for Q: one rounded sum in a group, and the group's own terms
//   2 (B - 1) M    for adding up the blocks
//   M + d          for putting the three together
//   M / 2 + 4 d    for the rounding of the centred rows themselves.
// That is within the bound if (2 D - 1)·d >= 4 W + (2 B + 4.5) M.

#include <algorithm>

#include "nodes/distance/expansion.h"

namespace ow {
namespace {

template <class T>
class PairedExpansion final : public Expansion<T> {
  using Base = Expansion<T>;
  using Base::kernels_, Base::features_;

 public:
  // One doubt in a hundred pairs undoes the gain. Raised limits make that common enough for the
  // samples to show, and a single such pair among them is mostly chance.
  PairedExpansion(const DistanceKernels<T>& kernels, int64_t features, int64_t depth)
      : Base(kernels, features, depth, {.doubts = 1, .caution = 1.15}),
        weight_(2 * divide_up(features, depth) + 4.5),
        scale_((1 + Base::kMargin) / (2 * features - 1)) {}

  int64_t row_step() const override { return kPairedStep<T>; }

  void pack(Rows<T> rows, Range features, T*, T* panels, RowSizes<T> sizes) const override {
    centre(kernels_.pack_centred_b, rows, features, panels, sizes);
  }

  std::span<int32_t> multiply(const DistanceBlock<T>& block, Range features,
                              typename Base::Sizes sizes, T* room,
                              int32_t* doubtful) const override {
    centre(kernels_.pack_centred_a, block.a, features, room, sizes.a);
    DistanceBlock<T> packed = block;
    packed.a.data = room;
    if (features.end() < features_) doubtful = nullptr;
    return {doubtful, kernels_.paired(packed, sizes.a, sizes.b, doubtful)};
  }

 private:
  void centre(typename DistanceKernels<T>::PackCentred kernel, Rows<T> rows, Range features,
              T* panels, RowSizes<T> sizes) const {
    const int64_t step = row_step();
    if (features.first == 0) {
      std::fill_n(sizes.squares, divide_up(rows.count, step) * step, 0);
      std::fill_n(sizes.limits, divide_up(rows.count, step) * step, 0);
    }
    kernel(rows, features.count, this->centre_.data() + features.first, panels, weight_, sizes);
    if (features.end() == features_) Base::complete_limits(sizes, rows.count, scale_, 0);
  }

  const T weight_, scale_;
};

}  // namespace

template <class T>
std::unique_ptr<Expansion<T>> paired_expansion(const DistanceKernels<T>& kernels, int64_t features,
                                               int64_t depth) {
  if (!kernels.paired) return nullptr;
  return std::make_unique<PairedExpansion<T>>(kernels, features, depth);
}

template std::unique_ptr<Expansion<float>> paired_expansion(const DistanceKernels<float>&, int64_t,
                                                            int64_t);
template std::unique_ptr<Expansion<double>> paired_expansion(const DistanceKernels<double>&,
                                                             int64_t, int64_t);

}  // namespace ow
