#pragma once

#include <stdexcept>

namespace ow {

// Python sees ValueError and TypeError; ONNX Runtime sees an INVALID_ARGUMENT status.
struct ValueError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};
struct TypeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

}  // namespace ow
