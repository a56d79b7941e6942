// How attributes say which activation.
#pragma once

#include <algorithm>

#include "kernels/activation/activation.h"
#include "runtime/attributes.h"

namespace ow {

// In the order of Activation.
inline constexpr const char* kActivationNames[kActivations] = {"", "gelu", "relu", "gelu_tanh",
                                                               "silu"};

inline Activation activation_of(const Attributes& attributes) {
  const auto found = std::ranges::find(kActivationNames, *attributes.text("activation"));
  return static_cast<Activation>(found - kActivationNames);
}

inline AttributeSpec epilogue_attribute() {
  return {"activation",
          "",
          "applied before R is added",
          {std::begin(kActivationNames), std::end(kActivationNames)}};
}

inline AttributeSpec gated_attribute() {
  return {"gated", int64_t{0}, "1 if R multiplies the result, and is not added"};
}

inline AttributeSpec slope_attribute() { return {"slope", 1.0, "silu is z * sigmoid(slope * z)"}; }

}  // namespace ow
