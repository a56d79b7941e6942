// Nodes that a Session built, and whose weights it packed, before ONNX Runtime saw the graph.
// The graph names one by its "prepared" attribute and leaves out those weights, which
// ONNX Runtime would otherwise hold a second time.
#pragma once

#include <memory>

#include "runtime/steps.h"

namespace ow::ort {

// One node with its constants, or else the steps of a bundle.
struct Prepared {
  std::shared_ptr<const CheckedNode> node;
  std::vector<HeldConstant> constants;
  int threads;
  std::shared_ptr<const Steps> steps{};
};

// Keeps a node findable for as long as it lives.
class PreparedHandle {
 public:
  explicit PreparedHandle(Prepared prepared);
  PreparedHandle(const PreparedHandle&) = delete;
  PreparedHandle& operator=(const PreparedHandle&) = delete;
  ~PreparedHandle();

  int64_t id() const { return id_; }
  Prepared prepared() const;

 private:
  int64_t id_;
};

// A bundle has no type.
Prepared find_prepared(int64_t id, const NodeType* type);

}  // namespace ow::ort
