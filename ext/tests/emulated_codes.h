// x86's integer dot products, as the manuals define them.
#pragma once

#include <cstdint>

namespace ow::emulated {

template <class Element, class Vector>
static Element element(const Vector& vector, unsigned index) {
  Element result;
  __builtin_memcpy(&result, reinterpret_cast<const char*>(&vector) + index * sizeof result,
                   sizeof result);
  return result;
}

// Adds term(i) to the lane in which the i-th element of that size lies.
template <unsigned kSize, class Lane = uint32_t, class Vector, class Term>
static Vector plus_terms(Vector sum, const Term& term) {
  Lane sums[sizeof(Vector) / sizeof(Lane)];
  __builtin_memcpy(sums, &sum, sizeof sum);
  for (unsigned i = 0; i < sizeof(Vector) / kSize; ++i) sums[i * kSize / sizeof(Lane)] += term(i);
  __builtin_memcpy(&sum, sums, sizeof sum);
  return sum;
}

// vpdpbusd, or vpmaddwd and vpaddd.
template <class A, class B, class Vector>
static Vector dot(Vector a, Vector b, Vector sum) {
  return plus_terms<sizeof(A)>(sum,
                               [&](unsigned i) { return element<A>(a, i) * element<B>(b, i); });
}

// One 16-bit result of vpmaddubsw.
template <class Vector>
static int saturated_pair(const Vector& a, const Vector& b, unsigned i) {
  const auto product = [&](unsigned at) {
    return element<uint8_t>(a, at) * element<int8_t>(b, at);
  };
  const int pair = product(2 * i) + product(2 * i + 1);
  return pair > INT16_MAX ? INT16_MAX : pair < INT16_MIN ? INT16_MIN : pair;
}

// vpmaddubsw, vpmaddwd by ones, and vpaddd.
template <class Vector>
static Vector saturating_dot(Vector a, Vector b, Vector sum) {
  return plus_terms<2>(sum, [&](unsigned i) { return saturated_pair(a, b, i); });
}

// vpmaddubsw and vpaddw.
template <class Vector>
static Vector short_dot(Vector a, Vector b, Vector sum) {
  return plus_terms<2, uint16_t>(sum, [&](unsigned i) { return saturated_pair(a, b, i); });
}

}  // namespace ow::emulated
