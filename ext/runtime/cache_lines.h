// Scattered small objects that a run is about to read. A model's weights push them out of every
// cache, and fetched together they cost a fraction of what one miss after another does.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace ow {

class CacheLines {
 public:
  void add(const void* start, size_t bytes) {
    const uintptr_t first = reinterpret_cast<uintptr_t>(start);
    for (uintptr_t line = first / kLine * kLine; line < first + bytes; line += kLine) {
      if (std::ranges::find(lines_, line) == lines_.end()) lines_.push_back(line);
    }
  }
  template <class T>
  void add(const std::vector<T>& items) {
    add(items.data(), items.size() * sizeof(T));
  }

  void fetch() const {
    for (uintptr_t line : lines_) __builtin_prefetch(reinterpret_cast<const void*>(line));
  }

 private:
  static constexpr uintptr_t kLine = 64;
  std::vector<uintptr_t> lines_;
};

}  // namespace ow
