// Intel's AMX: eight registers of 16 rows by 16 words, used as a 2 x 2 block of sums, the two
// halves of its A, and the two of its B. A word is a pair of bfloat16 or four codes.
//
// It is in assembly, since GCC 12's intrinsics do not tell the optimiser which memory they touch.
#pragma once

#include <cstdint>

#include "simd/inline.h"

#ifdef OW_EMULATE_AMX
#include "tests/emulated_amx.h"
#endif

namespace ow::OW_ISA::matrix {

inline constexpr int kSide = 16;

#ifdef OW_EMULATE_AMX
using namespace emulated::amx;
#else

// ONNX Runtime configures the registers anew only if both their rows and widths have changed, so
// these are the sizes that it uses too.
inline void claim() {
  struct alignas(64) Sizes {
    uint8_t palette = 1, reserved[15] = {};
    uint16_t row_bytes[16] = {64, 64, 64, 64, 64, 64, 64, 64};
    uint8_t rows[16] = {16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Sizes kSizes;
  asm volatile("ldtilecfg %0" : : "m"(kSizes));
}

// Until then, each switch of threads saves 8 KB, and the core does not sleep deeply.
inline void release() { asm volatile("tilerelease"); }

template <int kTo>
OW_INLINE void clear() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTo));
}
template <int kTo>
OW_INLINE void load(const void* rows, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(rows), "r"(stride), "i"(kTo) : "memory");
}
// For rows that should not push others out of the first-level cache.
template <int kTo>
OW_INLINE void stream(const void* rows, int64_t stride) {
  asm volatile("tileloaddt1 (%0,%1,1), %%tmm%c2" : : "r"(rows), "r"(stride), "i"(kTo) : "memory");
}
template <int kFrom>
OW_INLINE void store(void* rows, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(rows), "r"(stride), "i"(kFrom) : "memory");
}

// Sums of float32 from pairs, where denormals count as zero, or of int32 from uint8 times int8.
template <bool kCodes, int kSums, int kA, int kB>
OW_INLINE void multiply_add() {
  if constexpr (kCodes) {
    asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  } else {
    asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kA), "i"(kB));
  }
}

#endif

// After about 1,000 idle cycles the unit switches itself off, and takes 700 to come back. This
// spoils the sums.
OW_INLINE void stay_awake() { multiply_add<false, 0, 4, 6>(); }

// Sums for 32 columns, and for 32 rows if it is tall, or else 16. The rows of B have 32 words.
template <bool kTall, bool kCodes = false>
struct Sums {
  static constexpr int64_t kRowBytes = 2 * kSide * sizeof(float);

  OW_INLINE static void start() {
    clear<0>(), clear<1>();
    if (kTall) clear<2>(), clear<3>();
  }

  // From rows of 32 words.
  OW_INLINE static void start(const float* from) {
    load<0>(from, kRowBytes), load<1>(from + kSide, kRowBytes);
    from += 2 * kSide * kSide;
    if (kTall) load<2>(from, kRowBytes), load<3>(from + kSide, kRowBytes);
  }

  // Adds a * b over 16 words. An operand that is not new is the one from the last call. Each load
  // comes as late as it can, since it must wait for the products that read its register.
  template <bool kNewA = true, bool kNewB = true, bool kStreams = false>
  OW_INLINE static void add(const float* a, int64_t a_stride, const void* b) {
    const char* right = static_cast<const char*>(b) + kRowBytes / 2;
    if (kNewA) load<4>(a, a_stride * sizeof(float));
    if (kNewB) kStreams ? stream<6>(b, kRowBytes) : load<6>(b, kRowBytes);
    multiply_add<kCodes, 0, 4, 6>();
    if (kNewB) kStreams ? stream<7>(right, kRowBytes) : load<7>(right, kRowBytes);
    multiply_add<kCodes, 1, 4, 7>();
    if (!kTall) return;
    if (kNewA) load<5>(a + kSide * a_stride, a_stride * sizeof(float));
    multiply_add<kCodes, 2, 5, 6>();
    multiply_add<kCodes, 3, 5, 7>();
  }

  // To rows of 32 words.
  OW_INLINE static void finish(float* to) {
    store<0>(to, kRowBytes), store<1>(to + kSide, kRowBytes);
    to += 2 * kSide * kSide;
    if (kTall) store<2>(to, kRowBytes), store<3>(to + kSide, kRowBytes);
  }
};

}  // namespace ow::OW_ISA::matrix
