#include "kernels/rotary/rotary.h"

#include "simd/half.h"
#include "simd/lanewise.h"
#include "simd/prefetch.h"

namespace ow::rotary::OW_ISA {
namespace {

using namespace ow::OW_ISA;
constexpr int kLanes = Vec<float>::lanes;

template <class Stored>
struct Row {
  const Stored *x, *cos, *sin;
  Stored* y;

  // n elements from `at`, with as many that lie `apart` from them.
  OW_INLINE void turn(int64_t at, int64_t apart, int n) const {
    const auto get = [&](const Stored* p) OW_INLINE_LAMBDA { return load_up_to(p + at, n); };
    const Vec<float> a = get(x), b = get(x + apart);
    store_up_to(y + at, a * get(cos) - b * get(sin), n);
    store_up_to(y + apart + at, b * get(cos + apart) + a * get(sin + apart), n);
  }

  OW_INLINE void turn_halves(int64_t half) const {
    int64_t at = 0;
    for (; at + kLanes <= half; at += kLanes) {
      read_ahead(x + at), read_ahead(x + half + at);
      turn(at, half, kLanes);
    }
    if (at < half) turn(at, half, half - at);
  }

  OW_INLINE void turn_neighbours(int64_t size) const {
#ifdef OW_TARGET_SCALAR
    for (int64_t at = 0; at < size; at += 2) turn(at, 1, 1);
#else
    const auto step = [&](int64_t at, int n) OW_INLINE_LAMBDA {
      const Vec<float> own = load_up_to(x + at, n);
      const auto pairs = __builtin_bit_cast(BitsOf<double>::type, own);
      const auto turned = __builtin_bit_cast(Vec<float>, (pairs << 32 | pairs >> 32) ^ 0x80000000u);
      store_up_to(y + at, own * load_up_to(cos + at, n) + turned * load_up_to(sin + at, n), n);
    };
    int64_t at = 0;
    for (; at + kLanes <= size; at += kLanes) read_ahead(x + at), step(at, kLanes);
    if (at < size) step(at, size - at);
#endif
  }
};

template <class Stored>
void rotate(const Rows& given) {
  const Rows rows = given;  // or each store might have changed it
  const int64_t size = 2 * rows.half;
  for (int64_t i = 0; i < rows.count; ++i) {
    const Row<Stored> row{static_cast<const Stored*>(rows.x) + i * rows.x_stride,
                          static_cast<const Stored*>(rows.cos) + i * rows.cos_stride,
                          static_cast<const Stored*>(rows.sin) + i * rows.sin_stride,
                          static_cast<Stored*>(rows.y) + i * rows.y_stride};
    rows.neighbours ? row.turn_neighbours(size) : row.turn_halves(rows.half);
    if (rows.rest) __builtin_memcpy(row.y + size, row.x + size, rows.rest * sizeof(Stored));
  }
}

}  // namespace

constinit const RotaryKernels rotary_kernels{rotate<float>, rotate<Float16>, rotate<BFloat16>};

}  // namespace ow::rotary::OW_ISA
