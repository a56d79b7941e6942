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

// Adds term(i) to the 32-bit lane in which the i-th element of that size lies.
template <unsigned kSize, class Vector, class Term>
static Vector plus_terms(Vector sum, const Term& term) {
  uint32_t sums[sizeof(Vector) / 4];
  __builtin_memcpy(sums, &sum, sizeof sum);
  for (unsigned i = 0; i < sizeof(Vector) / kSize; ++i) sums[i * kSize / 4] += term(i);
  __builtin_memcpy(&sum, sums, sizeof sum);
  return sum;
}

// vpdpbusd, or vpmaddwd and vpaddd.
template <class A, class B, class Vector>
static Vector dot(Vector a, Vector b, Vector sum) {
  return plus_terms<sizeof(A)>(sum,
                               [&](unsigned i) { return element<A>(a, i) * element<B>(b, i); });
}

// vpmaddubsw, vpmaddwd by ones, and vpaddd.
template <class Vector>
static Vector saturating_dot(Vector a, Vector b, Vector sum) {
  return plus_terms<2>(sum, [&](unsigned i) {
    const auto product = [&](unsigned at) {
      return element<uint8_t>(a, at) * element<int8_t>(b, at);
    };
    const int pair = product(2 * i) + product(2 * i + 1);
    return pair > INT16_MAX ? INT16_MAX : pair < INT16_MIN ? INT16_MIN : pair;
  });
}

}  // namespace ow::emulated
