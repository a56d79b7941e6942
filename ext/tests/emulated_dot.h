// vpdpbusd, as the manuals define it.
#pragma once

#include <cstdint>

namespace ow::emulated {

template <class Vector>
static Vector dot_quads(Vector a, Vector b, Vector sum) {
  uint8_t unsigned_bytes[sizeof(Vector)];
  int8_t signed_bytes[sizeof(Vector)];
  uint32_t sums[sizeof(Vector) / 4];
  __builtin_memcpy(unsigned_bytes, &a, sizeof a);
  __builtin_memcpy(signed_bytes, &b, sizeof b);
  __builtin_memcpy(sums, &sum, sizeof sum);
  for (unsigned i = 0; i < sizeof(Vector); ++i) sums[i / 4] += unsigned_bytes[i] * signed_bytes[i];
  __builtin_memcpy(&sum, sums, sizeof sum);
  return sum;
}

}  // namespace ow::emulated
