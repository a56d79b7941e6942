// One of our nodes inside an ONNX Runtime session.
#pragma once

#include "ort/abi.h"
#include "ort/prepared.h"

namespace ow::ort {

// The newest layout of ai.opwright nodes in a saved model that this library understands.
inline constexpr int64_t kFormatVersion = 1;

// What ONNX Runtime and saved models call an operator. Some of its optimisers match "Gemm" and
// "MatMul" in any domain, and would rewrite ours as if they were the standard ones.
inline std::string hosted_name(const std::string& name) {
  return name == "Gemm" || name == "MatMul" ? "Packed" + name : name;
}

class Kernel {
 public:
  Kernel(const NodeType& type, const KernelInfo* info);
  void compute(KernelContext* context) const;

 private:
  Prepared prepared_;
};

}  // namespace ow::ort
