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

// Rises with the value. NaNs lie beyond the infinity of their sign.
template <class T>
SortKey<T> ordered_bits(T value) {
  using Key = SortKey<T>;
  constexpr int kTop = 8 * sizeof(T) - 1;
  const Key bits = std::bit_cast<Key>(value);
  return bits ^ (-(bits >> kTop) | Key{1} << kTop);
}

// The same, but highest for every NaN.
template <class T>
SortKey<T> sort_key(T value) {
  return ordered_bits(value) | -SortKey<T>{value != value};
}

// A binary heap with the farthest on top. Equal distances rank by index, and NaN is farthest.
// Until a slot is retired it holds a key of its distance, which is quicker to compare.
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
  Neighbor operator[](int64_t slot) const { return {value_of(at(slot).key), indices_[slot]}; }

  // Keeps the nearest `capacity` of all that it is offered.
  void offer(Neighbor neighbor, int64_t capacity) {
    const Entry entry{key_of(neighbor.distance), neighbor.index};
    if (size_ < capacity) {
      rise(size_++, entry);
    } else if (nearer(entry, at(0))) {
      replace_top(entry);
    }
  }

  // Moves the farthest to just past the heap's new end. Repeated until it is empty, this sorts.
  void retire_top() {
    const Neighbor top = (*this)[0];
    --size_;
    replace_top(at(size_));
    distances_[size_] = top.distance;
    indices_[size_] = top.index;
  }

  // The same all at once, which is quicker for up to kFew. Backwards, a heap is nearly in order.
  static constexpr int64_t kFew = 64;
  void retire_few() {
    Entry sorted[kFew];
    for (int64_t count = 0; count < size_; ++count) {
      const Entry entry = at(size_ - 1 - count);
      int64_t slot = count;
      for (; slot > 0 && nearer(entry, sorted[slot - 1]); --slot) sorted[slot] = sorted[slot - 1];
      sorted[slot] = entry;
    }
    while (size_ > 0) {
      const Entry entry = sorted[--size_];
      distances_[size_] = value_of(entry.key);
      indices_[size_] = entry.index;
    }
  }

 private:
  // Keys rise with the value and keep every bit. The shift takes negative NaNs round to the top.
  using Key = SortKey<T>;
  static constexpr int kTop = 8 * sizeof(T) - 1;
  static constexpr Key kSign = Key{1} << kTop;
  static constexpr Key kShift = ~std::bit_cast<Key>(-std::numeric_limits<T>::infinity());
  static constexpr Key kLeastNaN = ~kShift - kShift + 1;

  static Key key_of(T value) { return ordered_bits(value) - kShift; }
  static T value_of(Key key) {
    key += kShift;
    return std::bit_cast<T>(key ^ (((key >> kTop) - 1) | kSign));
  }

  struct Entry {
    Key key;
    int64_t index;
  };

  static __uint128_t rank(Entry entry) {
    return __uint128_t{std::min(entry.key, kLeastNaN)} << 64 | static_cast<uint64_t>(entry.index);
  }
  static bool nearer(Entry x, Entry y) { return rank(x) < rank(y); }

  Entry at(int64_t slot) const { return {std::bit_cast<Key>(distances_[slot]), indices_[slot]}; }
  void put(int64_t slot, Entry entry) {
    distances_[slot] = std::bit_cast<T>(entry.key);
    indices_[slot] = entry.index;
  }

  void rise(int64_t slot, Entry entry) {
    for (; slot > 0 && nearer(at((slot - 1) / 2), entry); slot = (slot - 1) / 2) {
      put(slot, at((slot - 1) / 2));
    }
    put(slot, entry);
  }

  // Most entries belong near the leaves, so the hole sinks all the way, without a branch to
  // mispredict, and the newcomer rises from there.
  void replace_top(Entry entry) {
    int64_t slot = 0, child = 1;
    for (; child + 1 < size_; child = 2 * slot + 1) {
      child += nearer(at(child), at(child + 1));
      put(slot, at(child));
      slot = child;
    }
    if (child < size_) put(slot, at(child)), slot = child;
    rise(slot, entry);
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
