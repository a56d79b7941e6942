#include "nodes/gemm/integer_weights.h"

#include <algorithm>

#include "nodes/gemm/methods.h"

namespace ow::gemm {

IntegerWeights::IntegerWeights(Target target, const Tensor& b, bool lasting)
    : shape_(b.shape),
      plain_(&integer_method_for(target)),
      method_(plain_),
      sums_(padded_columns(b.shape[1])) {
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
  const Operand given{weights.data(), DType::i8, 1, columns};
  const Method* studious = lasting ? studious_integer_method_for(target) : nullptr;
  if (studious && Findings::may_pay(*studious, columns, depth)) {
    method_ = studious;
  } else if (method_ == kernels.integers && kernels.small_integers &&
             kernels.has_small_pairs(given, columns, depth)) {
    method_ = kernels.small_integers;
  }
  const int64_t step = method_->depth_step;
  panel_bytes_ = panel_bytes(kernels, method_->kept, divide_up(depth, step) * step);
  own_ = Buffer(std::max<int64_t>(1, divide_up(columns, kernels.panel_columns) * panel_bytes_),
                lasting);
  *static_cast<char*>(own_.data()) = 0;
  method_->kept.pack(given, columns, depth, static_cast<char*>(own_.data()), panel_bytes_);
  if (method_->study) {
    findings_ = Findings::of(kernels, *method_, given, panels(), columns, depth);
    if (!findings_) method_ = plain_;  // a method that turns weights down packs them as that does
  }
  if (lasting) packed_ = share_equal(std::move(own_));
}

const Method& IntegerWeights::method_for(int64_t rows) const {
  return findings_ && !findings_->pay_for(*method_, rows) ? *plain_ : *method_;
}

Panels IntegerWeights::panels() const {
  Panels panels{static_cast<const char*>(packed_ ? packed_->data() : own_.data()), panel_bytes_,
                packed_ && is_followed(*packed_)};
  if (findings_) findings_->add_to(panels);
  return panels;
}

}  // namespace ow::gemm
