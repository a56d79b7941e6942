// The nearest points found so far for one query, kept in place in its rows of the outputs.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

namespace ow {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

// Rises with the value, and is the same, and highest, for every NaN.
template <class T>
SortKey<T> sort_key(T value) {
  using Key = SortKey<T>;
  constexpr int kTop = 8 * sizeof(T) - 1;
  const Key bits = std::bit_cast<Key>(value);
  return (bits ^ (-(bits >> kTop) | Key{1} << kTop)) | -Key{value != value};
}

// A binary heap with the farthest on top. Equal distances rank by index, and NaN is farthest.
template <class T>
class NeighborHeap {
 public:
  struct Neighbor {
    T distance;
    int64_t index;
  };

  NeighborHeap(T* distances, int64_t* indices, int64_t size)
      : distances_(distances), indices_(indices), size_(size) {}

  int64_t size() const { return size_; }
  Neighbor operator[](int64_t slot) const { return {distances_[slot], indices_[slot]}; }

  // Keeps the nearest `capacity` of all that it is offered.
  void offer(Neighbor neighbor, int64_t capacity) {
    if (size_ < capacity) {
      rise(size_++, neighbor);
    } else if (nearer(neighbor, (*this)[0])) {
      replace_top(neighbor);
    }
  }

  // Moves the farthest to just past the heap's new end. Repeated, this sorts.
  void retire_top() {
    const Neighbor top = (*this)[0];
    --size_;
    replace_top((*this)[size_]);
    put(size_, top);
  }

 private:
  static __uint128_t rank(Neighbor neighbor) {
    return __uint128_t{sort_key(neighbor.distance)} << 64 | static_cast<uint64_t>(neighbor.index);
  }
  static bool nearer(Neighbor x, Neighbor y) { return rank(x) < rank(y); }

  void put(int64_t slot, Neighbor neighbor) {
    distances_[slot] = neighbor.distance;
    indices_[slot] = neighbor.index;
  }

  void rise(int64_t slot, Neighbor neighbor) {
    for (; slot > 0 && nearer((*this)[(slot - 1) / 2], neighbor); slot = (slot - 1) / 2) {
      put(slot, (*this)[(slot - 1) / 2]);
    }
    put(slot, neighbor);
  }

  // Most entries belong near the leaves, so the hole sinks all the way, without a branch to
  // mispredict, and the newcomer rises from there.
  void replace_top(Neighbor neighbor) {
    int64_t slot = 0;
    for (int64_t child = 1; child < size_; child = 2 * slot + 1) {
      child += nearer((*this)[child], (*this)[child + (child + 1 < size_)]);
      put(slot, (*this)[child]);
      slot = child;
    }
    rise(slot, neighbor);
  }

  T* distances_;
  int64_t* indices_;
  int64_t size_;
};

// One heap for each query.
template <class T>
struct Heaps {
  T* distances;
  int64_t* indices;
  int64_t k;

  NeighborHeap<T> of(int64_t query, int64_t size) const {
    return {distances + query * k, indices + query * k, size};
  }
};

}  // namespace ow
