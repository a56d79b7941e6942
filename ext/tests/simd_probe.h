// The vector layer's operations on one vector in memory, so that baseline code can check each ISA.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow {

template <class T>
struct LaneProbe {
  struct Facts {
    unsigned less, at_most, equal, nan, first, both, either;
    bool any_less, all_less;
    T greatest;  // of a
    T selected[16], greater[16], maximum[16];
  };
  int lanes;
  // `first` marks n lanes; `both` and `either` join it with `less`, and it selects a over b.
  void (*compare)(const T* a, const T* b, int n, Facts& facts);
};

struct IntegerFacts {
  int32_t sum[16], difference[16], product[16], lesser[16], greater[16], total;
  float floats[16];
};

struct SimdProbe {
  using Function = void (*)(const float* x, float* y, int64_t count);
  Function exp, sigmoid, tanh;
  LaneProbe<float> f32;
  LaneProbe<double> f64;
  void (*integers)(const int32_t* a, const int32_t* b, IntegerFacts& facts);
  void (*round)(const float* x, int32_t* y);
  // Each takes n elements through a vector, with an offset added on the way.
  void (*signed_to_unsigned)(const int8_t* x, int32_t offset, uint8_t* y, int n);
  void (*unsigned_to_signed)(const uint8_t* x, int32_t offset, int8_t* y, int n);
};

OW_DECLARE_KERNELS(SimdProbe, simd_probe)

}  // namespace ow
