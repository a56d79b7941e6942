#pragma once

#include <memory>

#include "runtime/node.h"

namespace ow::python {

// Python's Node. Plans and ONNX Runtime share the node itself, and may drop it without the GIL.
struct SharedNode {
  std::shared_ptr<CheckedNode> node;
};

}  // namespace ow::python
