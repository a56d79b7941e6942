// One of our nodes inside an ONNX Runtime session.
#pragma once

#include "ort/abi.h"
#include "ort/prepared.h"

namespace ow::ort {

// The newest layout of ai.opwright nodes in a saved model that this library understands.
inline constexpr int64_t kFormatVersion = 2;

class Kernel {
 public:
  Kernel(const NodeType& type, const KernelInfo* info);
  void compute(KernelContext* context) const;

 private:
  Prepared prepared_;
};

}  // namespace ow::ort
