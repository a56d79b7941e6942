// The forms of codes.h for AVX2 and AVX-512, with VNNI and without.
//
// They are in assembly, since compilers reorder integer sums until the registers run out. Two
// multiplies and then two additions also keep more of a Zen core's pipes busy than turns do.
#pragma once

#ifdef OW_EMULATE_AVX512
#include "tests/emulated_codes.h"
#endif

namespace ow::OW_ISA {

#ifdef OW_HAS_DOT

struct Codes : CodeForm<4, uint8_t> {
  OW_INLINE static V multiply_add(V a, V b, V sum) {
#if defined(OW_EMULATE_AVX512)
    sum = emulated::dot<uint8_t, int8_t>(a, b, sum);
#elif defined(OW_TARGET_AVX512)
    auto raw = sum.raw;
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
    sum.raw = raw;
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(a.raw), "x"(b.raw));
#endif
    return sum;
  }
};

#else

#if defined(OW_EMULATE_AVX512) && defined(OW_TARGET_AVX512)
#define OW_EMULATE_CODES
#endif

typedef uint16_t Shorts __attribute__((vector_size(sizeof(Vec<float>))));

// A constant that is read anew each time, where a tile has no register to spare for it.
template <uint16_t kValue>
OW_INLINE Shorts unheld() {
  static constexpr Shorts kAll = Shorts{} + kValue;
  return *static_cast<const volatile Shorts*>(&kAll);
}

// Widened to 16 bits.
struct Codes : CodeForm<2, int16_t> {
  OW_INLINE static V load(const int8_t* p) {
#ifdef OW_TARGET_AVX512
    return same_bits<V>(
        _mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(p))));
#else
    return same_bits<V>(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(p))));
#endif
  }

  // Unsigned bytes, widened where they lie.
  OW_INLINE static V even_bytes(V bytes) {
    return same_bits<V>(same_bits<Shorts>(bytes) & unheld<255>());
  }
  OW_INLINE static V odd_bytes(V bytes) { return same_bits<V>(same_bits<Shorts>(bytes) >> 8); }

#ifdef OW_EMULATE_CODES
  OW_INLINE static V multiply_add(V a, V b, V sum) {
    return emulated::dot<int16_t, int16_t>(a, b, sum);
  }
#else
  OW_INLINE static V multiply_add(V a, V b, V sum) {
    V part;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(part.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
  }
  OW_INLINE static void multiply_add_two(V a, const V* b, V* sums) {
    V part;
    asm volatile("vpmaddwd %4, %2, %3; vpmaddwd %5, %2, %2; vpaddd %3, %0, %0; vpaddd %2, %1, %1"
                 : "+&v"(sums[0].raw), "+&v"(sums[1].raw), "+&v"(a.raw), "=&v"(part.raw)
                 : "v"(b[0].raw), "v"(b[1].raw));
  }
#endif
};

// A quarter fewer instructions, but they saturate unless each pair of weights sums to at most 128
// either way. The packer of the weights sees to that.
#define OW_HAS_SMALL_CODES
struct SmallCodes : CodeForm<4, uint8_t> {
  OW_INLINE static V less_128(V bytes) {
    return same_bits<V>(same_bits<Shorts>(bytes) ^ unheld<0x8080>());
  }

#ifdef OW_EMULATE_CODES
  OW_INLINE static V multiply_add(V a, V b, V sum) { return emulated::saturating_dot(a, b, sum); }
#else
  static constexpr Ints::Raw kOnes = Ints::Raw{} + 0x10001;

  OW_INLINE static V multiply_add(V a, V b, V sum) {
    V part;
    asm("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(part.raw)
        : "v"(a.raw), "v"(b.raw), "m"(kOnes));
    return sum;
  }
  OW_INLINE static void multiply_add_two(V a, const V* b, V* sums) {
    V part;
    asm volatile(
        "vpmaddubsw %4, %2, %3; vpmaddubsw %5, %2, %2; vpmaddwd %6, %3, %3; vpmaddwd %6, %2, %2;"
        "vpaddd %3, %0, %0; vpaddd %2, %1, %1"
        : "+&v"(sums[0].raw), "+&v"(sums[1].raw), "+&v"(a.raw), "=&v"(part.raw)
        : "v"(b[0].raw), "v"(b[1].raw), "m"(kOnes));
  }
#endif
};

// Half the instructions of Codes: signed codes times unsigned weights, into sums that wrap around
// at 16 bits. A word's two pairs of codes each have a sum of their own, and saturate unless they
// sum to at most 128 either way.
struct ShortSums : CodeForm<4, int8_t> {
#ifdef OW_EMULATE_CODES
  OW_INLINE static V multiply(V a, V b) { return multiply_add(a, b, V::zero()); }
  OW_INLINE static V multiply_add(V a, V b, V sum) { return emulated::short_dot(b, a, sum); }
  OW_INLINE static void add_to(float* totals, V sums) {
    const V ones = same_bits<V>(Ints::broadcast(0x10001));
    emulated::dot<int16_t, int16_t>(sums, ones, V::load(totals)).store(totals);
  }
#else
  OW_INLINE static V multiply(V a, V b) {
    asm("vpmaddubsw %1, %0, %0" : "+v"(b.raw) : "v"(a.raw));
    return b;
  }
  OW_INLINE static V multiply_add(V a, V b, V sum) {
    V part;
    asm("vpmaddubsw %2, %3, %1; vpaddw %1, %0, %0"
        : "+v"(sum.raw), "=&v"(part.raw)
        : "v"(a.raw), "v"(b.raw));
    return sum;
  }
  OW_INLINE static void multiply_add_two(V a, const V* b, V* sums) {
    V part;
    asm volatile(
        "vpmaddubsw %2, %4, %3; vpmaddubsw %2, %5, %2; vpaddw %3, %0, %0; vpaddw %2, %1, %1"
        : "+&v"(sums[0].raw), "+&v"(sums[1].raw), "+&v"(a.raw), "=&v"(part.raw)
        : "v"(b[0].raw), "v"(b[1].raw));
  }
  // Adds each lane's two sums to one of 32 bits.
  OW_INLINE static void add_to(float* totals, V sums) {
    asm volatile("vpmaddwd %2, %0, %0; vpaddd %1, %0, %0; vmovups %0, %1"
                 : "+v"(sums.raw), "+m"(*reinterpret_cast<float (*)[V::lanes]>(totals))
                 : "m"(SmallCodes::kOnes));
  }
#endif
};

#endif

}  // namespace ow::OW_ISA
