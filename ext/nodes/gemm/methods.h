// The one table of the ways to multiply: by the types of A and B, and by what the CPU has.
#pragma once

#include <vector>

#include "kernels/gemm/gemm.h"

namespace ow::gemm {

class Methods {
 public:
  // Only if `may_round` are there methods that round an operand to a narrower type.
  Methods(Target target, bool may_round);

  // The best. Throws TypeError if there is none.
  const Method& find(DType a, DType b) const;

  // One that reads the same kept panels, and is faster on a large product. Or null.
  const Method* in_pieces(const Method& plain) const { return twin(in_pieces_, plain); }
  // The same, once it has studied the weights.
  const Method* crossed(const Method& plain) const { return twin(crossed_, plain); }

 private:
  static const Method* twin(const std::vector<const Method*>& among, const Method& plain);

  std::vector<const Method*> usable_, in_pieces_, crossed_;  // best first
};

// For uint8 codes, or those less 128 if its `a` is int8, and int8 weights.
const Method& integer_method_for(Target target);
// The same, without a matrix unit.
const Method& vector_integer_method_for(Target target);
// One that may be faster than the first, once it has studied the weights. Or null.
const Method* studious_integer_method_for(Target target);

}  // namespace ow::gemm
