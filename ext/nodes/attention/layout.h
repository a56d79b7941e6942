// How an operand of attention lies in its tensor.
#pragma once

#include <string>

#include "runtime/attributes.h"
#include "runtime/tensor.h"

namespace ow::attention {

enum Axis { kBatch, kHeads, kLength, kSize };

// A tensor seen as [batch, heads, length, size], in elements.
struct View {
  int64_t dims[4] = {1, 1, 1, 1};
  int64_t strides[4] = {0, 0, 0, 1};  // 0 along an axis of size 1
  int64_t start = 0;
};

// A letter for each axis of the tensor: b, h and l in any order, and then d. Those that are left
// out have size 1. A last letter w is heads and size together, as columns of a wider matrix.
// Either kind may take only a run of the last axis.
class Layout {
 public:
  Layout(const Attributes& attributes, const std::string& operand);
  static std::vector<AttributeSpec> attributes(const std::string& operand, bool is_input);

  View view(const Shape& shape) const;  // throws ValueError
  Shape shape_of(const int64_t (&dims)[4]) const;
  View dense_view(const int64_t (&dims)[4]) const;  // of a tensor of that shape

 private:
  View strided(const Shape& shape, int64_t heads, int64_t size) const;

  std::string operand_, letters_;
  int64_t heads_, size_, start_;
};

}  // namespace ow::attention
