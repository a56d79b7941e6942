// Fetches the rows that come next a few lines at a time, between the tiles that work on others.
// Heads that lie side by side are read a row apart, which the hardware does not foresee.
#pragma once

#include "kernels/attention/attention.h"
#include "simd/inline.h"

namespace ow::attention::OW_ISA {

class Prefetcher {
 public:
  explicit Prefetcher(const Head& head)
      : bytes_(element(head.q) * (head.size < head.value_size ? head.size : head.value_size)) {}

  // Whether all of that head can wait in the cache without pushing this one out.
  bool has_room_for(const Head& head) const { return kWalks * rows_of(head) * bytes_ <= 256 << 10; }

  // Each aim replaces the last, and is spread over that many calls of step().
  void aim(const Head& head, int64_t steps) {
    start({from(head.q, 0), from(head.k, 0), from(head.v, 0), from(head.y, 0)}, rows_of(head),
          steps);
  }
  void aim(const Rows& a, const Rows& b, int64_t first, int64_t count, int64_t steps) {
    if (count <= 0) return;
    const int64_t second = first + count / 2;
    start({from(a, first), from(b, first), from(a, second), from(b, second)}, count / 2, steps);
  }

  OW_INLINE void step() {
    for (int64_t count = per_step_; left_ > 0 && count > 0; --left_, --count) {
      // Zen 5 gains nothing from a prefetch that stops at the second-level cache.
      for (int64_t at = 0; at < bytes_; at += 64) {
        for (const Walk& walk : walks_) __builtin_prefetch(walk.row + at);
      }
      for (Walk& walk : walks_) walk.row += walk.stride;
    }
  }

 private:
  static constexpr int kWalks = 4;
  struct Walk {
    const char* row;
    int64_t stride;
  };

  static int64_t element(const Rows& rows) { return rows.dtype == DType::f32 ? 4 : 2; }
  static int64_t rows_of(const Head& head) {
    return head.queries < head.keys ? head.queries : head.keys;
  }
  static Walk from(const Rows& rows, int64_t first) {
    const int64_t stride = rows.stride * element(rows);
    return {static_cast<const char*>(rows.data) + first * stride, stride};
  }

  void start(const Walk (&walks)[kWalks], int64_t rows, int64_t steps) {
    for (int i = 0; i < kWalks; ++i) walks_[i] = walks[i];
    left_ = rows, per_step_ = rows / (steps + 1) + 1;
  }

  const int64_t bytes_;
  Walk walks_[kWalks]{};
  int64_t left_ = 0, per_step_ = 0;
};

}  // namespace ow::attention::OW_ISA
