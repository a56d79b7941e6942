// The activations in float64, with the error that each may add in float32.
#pragma once

#include <cmath>
#include <string>

namespace ow::test {

struct Activated {
  double value, error;
};

inline Activated activated(const std::string& name, double z, double slope = 1) {
  if (name.empty() || name == "relu") return {name.empty() ? z : std::fmax(z, 0), 0};
  if (name == "gelu") {
    const double value = z * std::erfc(-z / std::sqrt(2.0)) / 2;
    return {value, 5e-5 * std::fabs(value) + 1e-11};
  }
  const double logit =
      name == "silu" ? slope * z : std::sqrt(8 / M_PI) * (z + 0.044715 * z * z * z);
  const double value = z / (1 + std::exp(-logit));
  return {value,
          (4 + 3 * std::fmax(-logit, 0)) * 0x1p-23 * std::fabs(value) + 1e-37 * std::fabs(z)};
}

}  // namespace ow::test
