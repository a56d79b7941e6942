#include "nodes/gemm/integer_weights.h"

#include <algorithm>
#include <cstdlib>

#include "nodes/gemm/methods.h"

namespace ow::gemm {
namespace {

// With fewer, planning the runs of A takes longer than they save.
constexpr int64_t kLeastRunColumns = 128, kLeastRunDepth = 128;

bool has_small_pairs(const int8_t* weights, int64_t depth, int64_t columns) {
  bool large = false;
  for (int64_t k = 1; k < depth && !large; k += 2) {
    const int8_t *second = weights + k * columns, *first = second - columns;
    for (int64_t i = 0; i < columns; ++i) large |= std::abs(first[i] + second[i]) > 128;
  }
  return !large;
}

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
  if (method_ == kernels.integers && kernels.small_integers) {
    if (lasting && columns >= kLeastRunColumns && depth >= kLeastRunDepth) {
      method_ = kernels.integers_in_runs;
      study(weights.data());
    } else if (has_small_pairs(weights.data(), depth, columns)) {
      method_ = kernels.small_integers;
    }
  }
  const int64_t step = method_->runs ? kShortestRun : 1;
  panel_bytes_ = panel_bytes(kernels, method_->kept, divide_up(depth, step) * step);
  own_ = Buffer(std::max<int64_t>(1, divide_up(columns, kernels.panel_columns) * panel_bytes_),
                lasting);
  *static_cast<char*>(own_.data()) = 0;
  method_->kept.pack({weights.data(), DType::i8, 1, columns}, columns, depth,
                     static_cast<char*>(own_.data()), panel_bytes_);
  if (lasting) packed_ = share_equal(std::move(own_));
}

void IntegerWeights::study(const int8_t* weights) {
  const int64_t depth = shape_[0], columns = shape_[1], step = pass_depth(*method_, depth);
  const int64_t pairs = divide_up(step, kLongestRun) * kLongestRun / 2;
  passes_.resize(divide_up(depth, step));
  limits_.resize(passes_.size() * kRunLengths * pairs);
  pass_sums_.resize(passes_.size() * padded_columns(columns));
  for (int64_t pass = 0; pass < std::ssize(passes_); ++pass) {
    RunFacts& facts = passes_[pass];
    const int8_t* first = weights + pass * step * columns;
    const int own_depth = std::min(step, depth - pass * step);
    for (int length = 0; length < kRunLengths; ++length)
      facts.limits[length] = &limits_[(pass * kRunLengths + length) * pairs];
    facts.column_sums = &pass_sums_[pass * padded_columns(columns)];
    facts.small = has_small_pairs(first, own_depth, columns);
    method_->runs->study({first, DType::i8, 1, columns}, columns, own_depth, facts);
  }
}

}  // namespace ow::gemm
