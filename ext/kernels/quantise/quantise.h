// Floats to uint8 codes, with the arithmetic of ONNX's DynamicQuantizeLinear.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"

namespace ow {

// How far some numbers reach either way from 0, so neither is negative. NaN counts for nothing.
struct Extremes {
  float below = 0, above = 0;
};

struct QuantiseKernels {
  // Many threads may widen one Extremes at once.
  void (*widen)(const float* x, int64_t count, Extremes& extremes);
  // One of the two is infinite if any of the numbers is not finite.
  Extremes (*of_row)(const float* x, int64_t count);
  // codes = clamp(round(x / scale) + zero), and 0 for NaN. Returns their sum, which may wrap.
  // They lie in chunks of kCodeRoom, that far apart, and it may write on to the end of the last.
  uint32_t (*quantise)(const float* x, int64_t count, float scale, int32_t zero, uint8_t* codes,
                       int64_t chunk_stride);
  // codes = given ^ flip. Returns their sum likewise.
  uint32_t (*copy)(const uint8_t* given, int64_t count, uint8_t flip, uint8_t* codes);
};

inline constexpr int kCodeRoom = 64;

OW_DECLARE_KERNELS(QuantiseKernels, quantise_kernels)

}  // namespace ow
