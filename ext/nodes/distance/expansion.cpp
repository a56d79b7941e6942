#include "nodes/distance/expansion.h"

#include <algorithm>
#include <limits>

namespace ow {
namespace {

constexpr int64_t kFewestExpandedFeatures = 32, kFewestExpandedRows = 48;
constexpr int64_t kFewestExpandedPairs = 1 << 14;  // the samples cost as much as 500
// Up to here, errors of errors are well within kMargin.
constexpr int64_t kMostExpandedFeatures = 1 << 14;
constexpr double kMargin = 0.02;
constexpr int kPairsPerDoubt = 16;  // with more doubts, it is faster to subtract from the start

}  // namespace

template <class T>
bool Expansion<T>::suits(const DistanceKernels<T>& kernels, int64_t m, int64_t k,
                         int64_t features) {
  static_assert(kFewestExpandedRows >= kSamples);
  return kernels.lanes > 1 && features >= kFewestExpandedFeatures &&
         features <= kMostExpandedFeatures && std::min(m, k) >= kFewestExpandedRows &&
         m * k >= kFewestExpandedPairs;
}

template <class T>
std::unique_ptr<Expansion<T>> Expansion<T>::fit(const DistanceKernels<T>& kernels,
                                                const std::vector<T>& samples) {
  const int64_t features = samples.size() / (2 * kSamples);
  const Rows<T> all{samples.data(), 2 * kSamples, features};
  Expansion expansion(kernels, features);
  kernels.find_centre(all, features, expansion.centre_.data());

  T squares[2 * kSamples], limits[2 * kSamples], products[kSamples * kSamples];
  const RowSizes<T> sizes{squares, limits};
  std::vector<T> centred(kSamples * centred_stride(features));
  std::vector<T> panels(std::max<int64_t>(kSamples, kernels.tile_columns) * features);
  const Rows<T> a{all.data, kSamples, features},
      b{all.data + kSamples * features, kSamples, features};
  expansion.pack(b, {0, features}, centred.data(), panels.data(), sizes.from(kSamples));
  kernels.packed[static_cast<int>(Term::product)](
      {.a = expansion.centre(a, {0, features}, centred.data(), sizes),
       .b = {panels.data(), kSamples, 0},
       .features = features,
       .out = products,
       .out_stride = kSamples,
       .resume = false,
       .finish = Finish::none,
       .twice_p = 0});
  int doubts = 0;
  int32_t doubtful[kSamples];
  for (int64_t row = 0; row < kSamples; ++row) {
    doubts += kernels.combine(products + row * kSamples, kSamples, sizes.from(row),
                              sizes.from(kSamples), Finish::none, doubtful);
  }
  if (doubts * kPairsPerDoubt > kSamples * kSamples) return nullptr;
  return std::make_unique<Expansion>(std::move(expansion));
}

template <class T>
Rows<T> Expansion<T>::centre(Rows<T> rows, Range features, T* out, RowSizes<T> sizes) const {
  using Limits = std::numeric_limits<T>;
  const int64_t all_features = centre_.size();
  if (sizes.squares && features.first == 0) {
    std::fill_n(sizes.squares, rows.count, 0);
    std::fill_n(sizes.limits, rows.count, 0);
  }
  kernels_->centre(rows, features.count, centre_.data() + features.first, out, sizes);
  if (sizes.squares && features.end() == all_features) {
    const T of_weighted = (1 + 1.0 / kernels_->lanes + kMargin) / (2 * all_features);
    const T of_square = 9.0 / (2 * all_features);
    // Above this, no product that underflows matters.
    const T least = Limits::min() / Limits::epsilon() / Limits::epsilon();
    // The weighted sum overflows before any other does, and no pair passes such a limit.
    for (int64_t row = 0; row < rows.count; ++row)
      sizes.limits[row] = of_weighted * sizes.limits[row] + of_square * sizes.squares[row] + least;
  }
  return {out, rows.count, centred_stride(features.count)};
}

template <class T>
void Expansion<T>::pack(Rows<T> rows, Range features, T* room, T* panels, RowSizes<T> sizes) const {
  const int64_t step = kernels_->tile_columns;
  for (int64_t first = 0; first < rows.count; first += step) {
    const Rows<T> part{rows.data + first * rows.stride, std::min(step, rows.count - first),
                       rows.stride};
    kernels_->pack(centre(part, features, room, sizes.from(first)), features.count,
                   panels + first * features.count);
  }
}

template class Expansion<float>;
template class Expansion<double>;

}  // namespace ow
