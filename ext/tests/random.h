// Seeded choices and tensors.
#pragma once

#include <cstring>
#include <random>

#include "tests/elements.h"
#include "tests/support.h"

namespace ow::test {

inline std::mt19937_64 generator(1);

template <class T>
T pick(std::initializer_list<T> choices) {
  return choices.begin()[generator() % choices.size()];
}
inline bool coin() { return generator() % 2; }

// Fills a tensor, and returns its values as the kernel is to see them.
inline std::vector<double> fill(const Tensor& tensor, bool to_bf16 = false, double largest = 1) {
  // Drawing from a table keeps large cases quick under emulation.
  constexpr int kChoices = 251;
  const GuardedTensor table(tensor.dtype, {kChoices});
  const int64_t count = tensor.shape.elements();
  double seen[kChoices];
  const int choices = std::min<int64_t>(kChoices, count);
  for (int i = 0; i < choices; ++i) {
    set(table, i, std::uniform_real_distribution<double>(-largest, largest)(generator));
    seen[i] = to_bf16 ? rounded(DType::bf16, get(table, i)) : get(table, i);
  }
  std::vector<double> values(count);
  const size_t size = size_of(tensor.dtype);
  for (int64_t i = 0; i < count; ++i) {
    const int choice = generator() % choices;
    std::memcpy(tensor.as<char>() + i * size, table.as<char>() + choice * size, size);
    values[i] = seen[choice];
  }
  return values;
}

}  // namespace ow::test
