#pragma once

#include <memory>
#include <span>

namespace ow {

// A fixed number of default values. The usual few need no allocation.
template <class T>
class SmallArray {
 public:
  explicit SmallArray(size_t count)
      : items_(count > kFew ? std::allocator<T>().allocate(count) : few_, count) {
    std::uninitialized_default_construct(items_.begin(), items_.end());
  }
  SmallArray(const SmallArray&) = delete;
  SmallArray& operator=(const SmallArray&) = delete;
  ~SmallArray() {
    std::destroy(items_.begin(), items_.end());
    if (items_.size() > kFew) std::allocator<T>().deallocate(items_.data(), items_.size());
  }

  std::span<T> all() { return items_; }

 private:
  static constexpr size_t kFew = 10;
  union {
    T few_[kFew];  // in a union, so that only those in use are made
  };
  std::span<T> items_;
};

}  // namespace ow
