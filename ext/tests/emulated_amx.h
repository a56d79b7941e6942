// AMX's instructions, as the manual defines them, for the sizes that simd/matrix.h sets.
#pragma once

#include <cstdint>

namespace ow::emulated::amx {

struct Registers {
  bool claimed;
  uint32_t words[8][16][16];
};
inline thread_local Registers registers;

static inline void claim() { registers = {.claimed = true, .words = {}}; }
static inline void release() { registers.claimed = false; }

static inline auto& words_of(int index) {
  if (!registers.claimed) __builtin_trap();
  return registers.words[index];
}

template <int kTo>
static void clear() {
  __builtin_memset(words_of(kTo), 0, sizeof words_of(kTo));
}
template <int kTo>
static void load(const void* rows, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    __builtin_memcpy(words_of(kTo)[row], static_cast<const char*>(rows) + row * stride, 64);
}
template <int kTo>
static void stream(const void* rows, int64_t stride) {
  load<kTo>(rows, stride);
}
template <int kFrom>
static void store(void* rows, int64_t stride) {
  for (int row = 0; row < 16; ++row)
    __builtin_memcpy(static_cast<char*>(rows) + row * stride, words_of(kFrom)[row], 64);
}

static inline float flushed(uint32_t bits) {
  return __builtin_bit_cast(float, bits & 0x7f800000 ? bits : bits & 0x80000000);
}
static inline float flushed(float value) { return flushed(__builtin_bit_cast(uint32_t, value)); }

static inline void add_pairs(uint32_t (&sums)[16], const uint32_t (&a)[16],
                             const uint32_t (&b)[16][16]) {
  float even[16] = {}, odd[16] = {};
  for (int k = 0; k < 16; ++k) {
    for (int n = 0; n < 16; ++n) {
      even[n] = flushed(__builtin_fmaf(flushed(a[k] << 16), flushed(b[k][n] << 16), even[n]));
      odd[n] = flushed(
          __builtin_fmaf(flushed(a[k] & 0xffff0000), flushed(b[k][n] & 0xffff0000), odd[n]));
    }
  }
  for (int n = 0; n < 16; ++n) {
    sums[n] = __builtin_bit_cast(uint32_t, flushed(flushed(sums[n]) + flushed(even[n] + odd[n])));
  }
}

static inline void add_codes(uint32_t (&sums)[16], const uint32_t (&a)[16],
                             const uint32_t (&b)[16][16]) {
  for (int k = 0; k < 16; ++k) {
    for (int shift = 0; shift < 32; shift += 8) {
      for (int n = 0; n < 16; ++n) sums[n] += uint8_t(a[k] >> shift) * int8_t(b[k][n] >> shift);
    }
  }
}

template <bool kCodes, int kSums, int kA, int kB>
static void multiply_add() {
  for (int row = 0; row < 16; ++row)
    (kCodes ? add_codes : add_pairs)(words_of(kSums)[row], words_of(kA)[row], words_of(kB));
}

}  // namespace ow::emulated::amx
