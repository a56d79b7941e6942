#include "nodes/gemm/integer_weights.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "nodes/gemm/methods.h"

namespace ow::gemm {
namespace {

// An extra costs about as much as the faster method saves on this many weights.
constexpr int64_t kWeightsPerExtra = 800;

}  // namespace

IntegerWeights::IntegerWeights(Target target, const Tensor& b, bool lasting)
    : shape_(b.shape), method_(&integer_method_for(target)), sums_(padded_columns(b.shape[1])) {
  const int64_t depth = shape_[0], columns = shape_[1];
  std::vector<int8_t> weights(depth * columns);
  const uint8_t flip = b.dtype == DType::u8 ? 128 : 0;
  for (int64_t k = 0; k < depth; ++k) {
    const uint8_t* __restrict from = b.as<uint8_t>() + k * columns;
    int8_t* __restrict to = weights.data() + k * columns;
    uint32_t* __restrict sums = reinterpret_cast<uint32_t*>(sums_.data());
    for (int64_t i = 0; i < columns; ++i) sums[i] += to[i] = from[i] ^ flip;
  }
  const GemmKernels& kernels = gemm_kernels_for(target.isa);
  if (method_ == kernels.integers && kernels.small_integers && set_extras_aside(weights))
    method_ = kernels.small_integers;
  panel_bytes_ = panel_bytes(kernels, method_->kept, depth);
  own_ = Buffer(std::max<int64_t>(1, divide_up(columns, kernels.panel_columns) * panel_bytes_),
                lasting);
  *static_cast<char*>(own_.data()) = 0;
  method_->kept.pack({weights.data(), DType::i8, 1, columns}, columns, depth,
                     static_cast<char*>(own_.data()), panel_bytes_);
  if (lasting) packed_ = share_equal(std::move(own_));
}

// Takes the second weight out of each pair that could saturate, unless too many could.
bool IntegerWeights::set_extras_aside(std::vector<int8_t>& weights) {
  const int64_t depth = shape_[0], columns = shape_[1];
  if (std::max(depth, columns) > INT32_MAX) return false;
  std::vector<Dequantising::Extra> found;
  for (int32_t k = 1; k < depth; k += 2) {
    const int8_t *second = weights.data() + k * columns, *first = second - columns;
    const auto is_large = [&](int32_t i) { return std::abs(first[i] + second[i]) > 128; };
    bool any = false;
    for (int32_t i = 0; i < columns; ++i) any |= is_large(i);
    for (int32_t i = 0; any && i < columns; ++i) {
      if (is_large(i)) found.push_back({i, k, second[i]});
    }
    if (std::ssize(found) * kWeightsPerExtra > depth * columns) return false;
  }
  if (found.empty()) return true;
  std::ranges::stable_sort(found, {}, &Dequantising::Extra::column);
  first_extras_.resize(columns + 1);
  for (const Dequantising::Extra& extra : found) {
    weights[extra.depth * columns + extra.column] = 0;
    ++first_extras_[extra.column + 1];
  }
  std::partial_sum(first_extras_.begin(), first_extras_.end(), first_extras_.begin());
  extras_ = std::move(found);
  return true;
}

void IntegerWeights::describe(Dequantising& by) const {
  by.sums = sums_.data();
  by.extras = extras_.empty() ? nullptr : extras_.data();
  by.first_extras = first_extras_.data();
}

}  // namespace ow::gemm
