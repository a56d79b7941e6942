// Turns products of codes into lower bounds of distances. nodes/distance/codes.h has the proof.
#pragma once

#include "kernels/distance/terms.h"
#include "simd/integer.h"

namespace ow::OW_ISA::distance {

inline Candidate* sift(const Sifting& block, int row, const QueryTerms& query, uint32_t first,
                       Candidate* end) {
  using V = Vec<float>;
  const V step = V::broadcast(-query.step), length = V::broadcast(-query.length);
  const V error = V::broadcast(-query.error), limit = V::broadcast(query.limit);
  const int32_t* sums = block.sums + row * block.stride;
  const int width = block.panel_columns, points = block.points;
  const int64_t panel_bytes = block.panel_bytes;
  const char* panel = block.terms;
  for (int point = 0; point < points; panel += panel_bytes) {
    for (int column = 0; column < width; column += V::lanes, point += V::lanes) {
      const float* terms = reinterpret_cast<const float*>(panel) + column;
      const auto term = [&](int which) { return V::load(terms + which * width); };
      const Ints excess = Ints::of(bits_of(term(PointTerms::excess)));
      const V product = to_floats(Ints::load(sums + point) - excess) * term(PointTerms::step);
      V bound = mul_add(length, term(PointTerms::error), term(PointTerms::offset));
      bound = mul_add(step, product, mul_add(error, term(PointTerms::length), bound));
      unsigned passed = below_or_nan(bound, limit);
      if (!passed) [[likely]]
        continue;
      float bounds[V::lanes];
      greater(bound, V::broadcast(-__builtin_inff())).store(bounds);  // NaN becomes the least
      for (; passed; passed &= passed - 1) {
        const int lane = __builtin_ctz(passed);
        *end++ = {bounds[lane], first + point + lane};
      }
    }
  }
  return end;
}

}  // namespace ow::OW_ISA::distance
