// Fetches the next head's rows a few lines at a time, between the steps of this one.
// Heads that lie side by side are read a row apart, which the hardware does not foresee.
#pragma once

#include "kernels/attention/attention.h"
#include "simd/inline.h"

namespace ow::attention::OW_ISA {

class Prefetcher {
 public:
  // It spreads its work over that many calls of step().
  Prefetcher(const Head* head, int64_t steps) : head_(head) {
    if (!head) return;
    const int64_t element = head->q.dtype == DType::f32 ? 4 : 2;
    rows_ = head->queries < head->keys ? head->queries : head->keys;
    bytes_ = element * (head->size < head->value_size ? head->size : head->value_size);
    if (4 * rows_ * bytes_ > kMostBytes) rows_ = 0;
    per_step_ = rows_ / (steps + 1) + 1;
  }

  OW_INLINE void step() {
    for (int64_t end = row_ + per_step_; row_ < end && row_ < rows_; ++row_) {
      fetch(head_->q), fetch(head_->k), fetch(head_->v), fetch(head_->y);
    }
  }

 private:
  static constexpr int64_t kMostBytes = 256 << 10;  // more would push this head out of the cache

  OW_INLINE void fetch(const Rows& rows) const {
    const char* row = static_cast<const char*>(rows.data) +
                      row_ * rows.stride * (rows.dtype == DType::f32 ? 4 : 2);
    // Zen 5 gains nothing from a prefetch that stops at the second-level cache.
    for (int64_t at = 0; at < bytes_; at += 64) __builtin_prefetch(row + at);
  }

  const Head* head_;
  int64_t rows_ = 0, bytes_ = 0, per_step_ = 0, row_ = 0;
};

}  // namespace ow::attention::OW_ISA
