// Several vectors that go through each step together. A long dependent chain, such as a
// polynomial, keeps the pipes full only if independent ones are interleaved with it.
#pragma once

#include "simd/simd.h"

namespace ow::OW_ISA {

// Emits nothing, but the compiler must have x in a register here, and keep such points in order.
// Left alone, GCC serialises chains that were written interleaved.
template <class T>
OW_INLINE Vec<T> pinned(Vec<T> x) {
#if defined(OW_TARGET_NEON)
  asm volatile("" : : "w"(x.raw));
#elif !defined(OW_TARGET_SCALAR) && !defined(OW_EMULATE_AVX512)
  asm volatile("" : : "v"(x.raw));
#endif
  return x;
}

// mul_add for a sum that stays in its register. Given the choice of x86's three forms, GCC moves
// sums from one register to another, and spills them when none is free.
OW_INLINE Vec<float> accumulate(Vec<float> a, Vec<float> b, Vec<float> sum) {
#if defined(OW_TARGET_NEON) || defined(OW_TARGET_SCALAR) || defined(OW_EMULATE_AVX512)
  return pinned(mul_add(a, b, sum));
#else
  auto raw = sum.raw;
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return {raw};
#endif
}
#if defined(OW_TARGET_AVX2) || defined(OW_TARGET_AVX512)
OW_INLINE Vec<double> accumulate(Vec<double> a, Vec<double> b, Vec<double> sum) {
#ifdef OW_EMULATE_AVX512
  return mul_add(a, b, sum);
#else
  auto raw = sum.raw;
  asm volatile("vfmadd231pd %2, %1, %0" : "+v"(raw) : "v"(a.raw), "v"(b.raw));
  return {raw};
#endif
}
#endif

// One number for every lane, in the form that accumulate takes most cheaply.
#ifdef OW_TARGET_NEON
OW_INLINE float splat(float x) { return x; }
OW_INLINE Vec<float> accumulate(float a, Vec<float> b, Vec<float> sum) {
  auto raw = sum.raw;
  asm volatile("fmla %0.4s, %1.4s, %2.s[0]" : "+w"(raw) : "w"(b.raw), "w"(a));
  return {raw};
}
#else
OW_INLINE Vec<float> splat(float x) { return load_splat(&x); }
#endif

// Do not declare one const: GCC then keeps it in memory.
template <class T, int N>
struct Group {
  Vec<T> parts[N];

  // part(i) gives the i-th vector.
  template <class Part>
  OW_INLINE static Group of(const Part& part) {
    Group group;
    OW_UNROLLED
    for (int i = 0; i < N; ++i) group.parts[i] = pinned(part(i));
    return group;
  }
  OW_INLINE Vec<T> operator[](int i) const { return parts[i]; }
};

// The Group of an expression in i.
#define OW_EACH(...) \
  Group<T, N>::of([&]([[maybe_unused]] int i) OW_INLINE_LAMBDA { return __VA_ARGS__; })

// Coefficients start at the constant term.
template <class T, int N, int Terms>
OW_INLINE Group<T, N> polynomial(const T (&coefficients)[Terms], const Group<T, N>& x) {
  const auto term = [&](int power)
                        OW_INLINE_LAMBDA { return Vec<T>::broadcast(coefficients[power]); };
  Group<T, N> sum = coefficients[Terms - 1] == 1
                        ? OW_EACH(x[i] + term(Terms - 2))
                        : OW_EACH(mul_add(term(Terms - 1), x[i], term(Terms - 2)));
  OW_UNROLLED
  for (int power = Terms - 3; power >= 0; --power)
    sum = OW_EACH(mul_add(sum[i], x[i], term(power)));
  return sum;
}

}  // namespace ow::OW_ISA
