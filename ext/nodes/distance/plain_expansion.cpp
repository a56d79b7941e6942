// One multiply-add for each feature, where subtracting first would take two turns in the same
// pipes.
//
// Let x and y be two centred rows, u = eps / 2, and S = |x|² + |y|². Let W be the sum of
// (D - i)·(x[i]² + y[i]²) over the features i = 0, 1, ... Then S - 2 x·y is off from the squared
// distance d by at most u times the sum of
//   W                  for 2 x·y: the i-th product lies in D - i rounded sums
//   W / lanes + 6 S    for the squares, summed in lanes, and then across at most 16 of them
//   S + d              for putting the three together
//   2 S + d            for the rounding of x and y themselves.
// That is within the bound if 2 D·d >= (1 + 1 / lanes)·W + 9 S.

#include <algorithm>

#include "nodes/distance/expansion.h"

namespace ow {
namespace {

template <class T>
class PlainExpansion final : public Expansion<T> {
  using Base = Expansion<T>;
  using Base::kernels_, Base::features_;

 public:
  PlainExpansion(const DistanceKernels<T>& kernels, int64_t features, int64_t depth)
      : Base(kernels, features, depth, {.doubts = 16, .caution = 1}) {}

  int64_t row_step() const override { return kernels_.tile_rows; }

  // A panel at a time, so that the centred rows stay in the cache.
  void pack(Rows<T> rows, Range features, T* room, T* panels, RowSizes<T> sizes) const override {
    const int64_t step = kernels_.tile_columns;
    for (int64_t first = 0; first < rows.count; first += step) {
      const Rows<T> part{rows.data + first * rows.stride, std::min(step, rows.count - first),
                         rows.stride};
      kernels_.pack(centre(part, features, room, sizes.from(first)), features.count,
                    panels + first * features.count);
    }
  }

  std::span<int32_t> multiply(const DistanceBlock<T>& block, Range features,
                              typename Base::Sizes sizes, T* room,
                              int32_t* doubtful) const override {
    const Rows<T> a = centre(block.a, features, room, sizes.of_a_known ? RowSizes<T>{} : sizes.a);
    DistanceBlock<T> products = block;
    products.a = a, products.finish = Finish::none;
    kernels_.packed[static_cast<int>(Term::product)](products);
    if (features.end() < features_) return {};
    return {doubtful, kernels_.combine(block, sizes.a, sizes.b, doubtful)};
  }

 private:
  Rows<T> centre(Rows<T> rows, Range features, T* out, RowSizes<T> sizes) const {
    if (sizes.squares && features.first == 0) {
      std::fill_n(sizes.squares, rows.count, 0);
      std::fill_n(sizes.limits, rows.count, 0);
    }
    kernels_.centre(rows, features.count, this->centre_.data() + features.first, out, sizes);
    if (sizes.squares && features.end() == features_) {
      const double twice = 2 * features_;
      Base::complete_limits(sizes, rows.count, (1 + 1.0 / kernels_.lanes + Base::kMargin) / twice,
                            9 / twice);
    }
    return {out, rows.count, centred_stride(features.count)};
  }
};

}  // namespace

template <class T>
std::unique_ptr<Expansion<T>> plain_expansion(const DistanceKernels<T>& kernels, int64_t features,
                                              int64_t depth) {
  if (kernels.lanes == 1) return nullptr;
  return std::make_unique<PlainExpansion<T>>(kernels, features, depth);
}

template std::unique_ptr<Expansion<float>> plain_expansion(const DistanceKernels<float>&, int64_t,
                                                           int64_t);
template std::unique_ptr<Expansion<double>> plain_expansion(const DistanceKernels<double>&, int64_t,
                                                            int64_t);

}  // namespace ow
