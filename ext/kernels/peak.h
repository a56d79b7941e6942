// A bare multiply-add loop: the limit that benchmarks state a kernel's share of.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"
#include "runtime/dtype.h"

namespace ow {

// Each runs that many rounds and returns how many floating-point operations it did.
struct PeakKernels {
  double (*f32)(int64_t rounds);
  double (*f64)(int64_t rounds);
  double (*i8)(int64_t rounds);
};

OW_DECLARE_KERNELS(PeakKernels, peak_kernels)

// With spare adders, three multiply-adds do the work of four, or on AVX-512 two that of three.
namespace avx2 {
double multiply_add_crossed(int64_t rounds);
}
namespace avx512 {
double multiply_add_crossed(int64_t rounds);
}  // namespace avx512

namespace avx512_bf16 {
double multiply_add_pairs(int64_t rounds);
// On AMX, where a product of float32 takes six of its pieces.
double multiply_add_pair_matrices(int64_t rounds);
double multiply_add_code_matrices(int64_t rounds);
double multiply_add_pieces(int64_t rounds);
}  // namespace avx512_bf16

namespace avx_vnni {
double multiply_add_codes(int64_t rounds);
}
namespace avx512_vnni {
double multiply_add_codes(int64_t rounds);
}
namespace neon_dot {
double multiply_add_codes(int64_t rounds);
}

}  // namespace ow
