// Vec<float> and Vec<double> for the ISA that this translation unit is compiled for.
//
// Every ISA offers the same operations:
//   Vec<T>::lanes, zero(), broadcast(x), load(p), load_partial(p, n)   (other lanes are zero)
//   v.store(p), v.store_partial(p, n)                                  (0 <= n <= lanes)
//   + - * /, mul_add(a, b, c) = a * b + c, sqrt, abs, sum_lanes
// Partial loads and stores touch no memory beyond their n elements.
// mul_add rounds once, except on scalar, which must run without FMA hardware.
#pragma once

#if defined(OW_TARGET_AVX512) || defined(OW_TARGET_AVX512_BF16)
#include "simd/avx512.h"
#elif defined(OW_TARGET_AVX2)
#include "simd/avx2.h"
#elif defined(OW_TARGET_NEON)
#include "simd/neon.h"
#else
#include "simd/scalar.h"
#endif
