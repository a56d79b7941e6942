#pragma once

#include <algorithm>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "runtime/dtype.h"
#include "runtime/small_array.h"

namespace ow {

// Held inline, so that running a node allocates nothing but its outputs.
class Shape {
 public:
  static constexpr size_t kMaxRank = 64;  // NumPy's limit

  Shape() {}
  Shape(std::initializer_list<int64_t> dims) { assign(dims.begin(), dims.size()); }
  Shape(const Shape& other) { assign(other.dims_, other.rank_); }
  Shape& operator=(const Shape& other) {
    if (this != &other) assign(other.dims_, other.rank_);
    return *this;
  }

  template <class Int>
  void assign(const Int* dims, size_t rank) {
    resize(rank);
    for (size_t i = 0; i < rank; ++i) dims_[i] = dims[i];
  }
  void resize(size_t rank) {
    if (rank > kMaxRank) refuse_rank(rank);
    rank_ = rank;
  }
  void push_back(int64_t dim) {
    resize(rank_ + 1);
    dims_[rank_ - 1] = dim;
  }

  size_t rank() const { return rank_; }
  int64_t operator[](size_t axis) const { return dims_[axis]; }
  int64_t& operator[](size_t axis) { return dims_[axis]; }
  int64_t back() const { return dims_[rank_ - 1]; }
  int64_t* begin() { return dims_; }
  const int64_t* begin() const { return dims_; }
  const int64_t* end() const { return dims_ + rank_; }
  bool operator==(const Shape& other) const {
    return std::equal(begin(), end(), other.begin(), other.end());
  }

  int64_t elements() const;  // throws ValueError where the product overflows
  std::string text() const;  // "[2, 3]"

 private:
  [[noreturn]] static void refuse_rank(size_t rank);

  size_t rank_ = 0;
  int64_t dims_[kMaxRank];
};

// A view of C-contiguous, native-endian elements, aligned to their size.
struct Tensor {
  DType dtype = DType::undefined;  // undefined marks an input that is absent
  Shape shape;
  void* data = nullptr;

  bool present() const { return dtype != DType::undefined; }
  size_t bytes() const { return static_cast<size_t>(shape.elements()) * size_of(dtype); }
  template <class T>
  T* as() const {
    return static_cast<T*>(data);
  }
};

// Absent tensors, as many as a node has.
using Tensors = SmallArray<Tensor>;

}  // namespace ow
