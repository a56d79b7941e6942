#include "nodes/distance/expansion.h"

#include <algorithm>
#include <limits>

#include "runtime/buffer.h"
#include "runtime/cpu.h"

namespace ow {

ExpansionKind expansion_for(Isa isa) {
  const Cpu& cpu = this_cpu();
  if (!cpu.has_spare_pipes) return ExpansionKind::plain;
  // Pairs are untimed on Zen 4's AVX-512.
  const bool gains = isa == Isa::avx2 || cpu.features.contains({Feature::spare_adders});
  return gains ? ExpansionKind::paired : ExpansionKind::none;
}

bool expansion_repays(ExpansionKind kind, Isa isa, int64_t m, int64_t k, int64_t features) {
  // Pairs gain a tenth, or a fifth on AVX-512, and centring a row costs nine of its distances.
  if (kind == ExpansionKind::paired)
    return features >= 64 && m * k >= (isa == Isa::avx512 ? 64 : 120) * (m + k);
  // This gains up to half, and the samples cost as much as 500 pairs.
  return features >= 32 && std::min(m, k) >= 48 && m * k >= 1 << 14;
}

template <class T>
bool Expansion<T>::fit(const std::vector<T>& samples) {
  const int64_t features = features_, depth = depth_;
  const T *a = samples.data(), *b = a + kSamples * features;
  kernels_.find_centre({a, 2 * kSamples, features}, features, centre_.data());

  T squares[2 * kSamples], limits[2 * kSamples], distances[kSamples * kSamples];
  int32_t doubtful[kSamples * kSamples];
  const RowSizes<T> sizes{squares, limits};
  const int64_t room = kSamples * centred_stride(depth);
  const Buffer memory((room + std::max<int64_t>(kSamples, kernels_.tile_columns) * depth) *
                      sizeof(T));
  T *centred = static_cast<T*>(memory.data()), *panels = centred + room;
  for (int64_t first = 0; first < features; first += depth) {
    const Range part{first, std::min(depth, features - first)};
    pack({b + first, kSamples, features}, part, centred, panels, sizes.from(kSamples));
    const DistanceBlock<T> block{.a = {a + first, kSamples, features},
                                 .b = {panels, kSamples, 0},
                                 .features = part.count,
                                 .out = distances,
                                 .out_stride = kSamples,
                                 .resume = first > 0,
                                 .finish = Finish::none,
                                 .twice_p = 0};
    multiply(block, part, {sizes, sizes.from(kSamples), false}, centred, doubtful);
  }
  int doubts = 0;
  for (int row = 0; row < kSamples; ++row) {
    for (int column = 0; column < kSamples; ++column) {
      const T limit = patience_.caution * (limits[row] + limits[kSamples + column]);
      doubts += !(limit < distances[row * kSamples + column]);
    }
  }
  return doubts <= patience_.doubts;
}

template <class T>
void Expansion<T>::complete_limits(RowSizes<T> sizes, int64_t count, T of_limit, T of_square) {
  using Limits = std::numeric_limits<T>;
  // Above this, no product that underflows matters.
  const T least = Limits::min() / Limits::epsilon() / Limits::epsilon();
  // The sum in `limits` overflows before any other does, and no pair passes such a limit.
  for (int64_t row = 0; row < count; ++row)
    sizes.limits[row] = of_limit * sizes.limits[row] + of_square * sizes.squares[row] + least;
}

template class Expansion<float>;
template class Expansion<double>;

}  // namespace ow
