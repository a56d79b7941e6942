// Cutting a run of indices into tasks.
#pragma once

#include <algorithm>
#include <cstdint>

namespace ow {

struct Range {
  int64_t first;
  int64_t count;
  int64_t end() const { return first + count; }
};

constexpr int64_t divide_up(int64_t value, int64_t step) { return (value + step - 1) / step; }

// Part `index` of [0, total), cut into `parts` nearly equal runs at multiples of `step`.
constexpr Range share(int64_t total, int64_t step, int64_t parts, int64_t index) {
  const int64_t steps = divide_up(total, step), each = steps / parts, longer = steps % parts;
  const int64_t first = (index * each + std::min(index, longer)) * step;
  return {first, std::min((each + (index < longer)) * step, total - first)};
}

}  // namespace ow
