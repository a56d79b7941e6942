#include "kernels/rotary/rotary.h"

#include "simd/half.h"
#include "simd/prefetch.h"

namespace ow::rotary::OW_ISA {
namespace {

using namespace ow::OW_ISA;

template <class Stored>
void rotate(const Rows& given) {
  constexpr int kLanes = Vec<float>::lanes;
  const Rows rows = given;  // or each store might have changed it
  const int64_t half = rows.half;
  for (int64_t row = 0; row < rows.count; ++row) {
    const Stored* x = static_cast<const Stored*>(rows.x) + row * rows.x_stride;
    const Stored* cos = static_cast<const Stored*>(rows.cos) + row * rows.cos_stride;
    const Stored* sin = static_cast<const Stored*>(rows.sin) + row * rows.sin_stride;
    Stored* y = static_cast<Stored*>(rows.y) + row * rows.y_stride;
    const auto turn = [&](int64_t at, int n) OW_INLINE_LAMBDA {
      const auto get = [&](const Stored* p) OW_INLINE_LAMBDA { return load_up_to(p + at, n); };
      const Vec<float> a = get(x), b = get(x + half);
      store_up_to(y + at, a * get(cos) - b * get(sin), n);
      store_up_to(y + half + at, b * get(cos + half) + a * get(sin + half), n);
    };
    int64_t at = 0;
    for (; at + kLanes <= half; at += kLanes) {
      read_ahead(x + at), read_ahead(x + half + at);
      turn(at, kLanes);
    }
    if (at < half) turn(at, half - at);
  }
}

}  // namespace

constinit const RotaryKernels rotary_kernels{rotate<float>, rotate<Float16>, rotate<BFloat16>};

}  // namespace ow::rotary::OW_ISA
