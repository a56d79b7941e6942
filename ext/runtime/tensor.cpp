#include "runtime/tensor.h"

#include "runtime/errors.h"

namespace ow {

int64_t Shape::elements() const {
  // Leaves room to multiply by the size of an element.
  constexpr int64_t kMostElements = int64_t{1} << 59;
  if (std::find(begin(), end(), 0) != end()) return 0;
  int64_t product = 1;
  for (int64_t dim : *this) {
    if (__builtin_mul_overflow(product, dim, &product) || product > kMostElements) {
      throw ValueError("a tensor of shape " + text() + " has more elements than can be addressed");
    }
  }
  return product;
}

std::string Shape::text() const {
  std::string result = "[";
  for (size_t axis = 0; axis < rank_; ++axis) {
    if (axis > 0) result += ", ";
    result += std::to_string(dims_[axis]);
  }
  return result + "]";
}

void Shape::refuse_rank(size_t rank) {
  throw ValueError("rank " + std::to_string(rank) + " is above the limit of " +
                   std::to_string(kMaxRank));
}

}  // namespace ow
