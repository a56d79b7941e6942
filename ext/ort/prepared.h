// Nodes that a Session built, and whose weights it packed, before ONNX Runtime saw the graph.
// The graph names one by its "prepared" attribute and leaves out those weights, which
// ONNX Runtime would otherwise hold a second time.
#pragma once

#include <memory>

#include "runtime/buffer.h"
#include "runtime/node.h"

namespace ow::ort {

// A copy of a small constant input. The host would take time over it on every run.
struct HeldConstant {
  size_t index;
  std::shared_ptr<const Buffer> buffer;
  Tensor tensor;
};

// Of those that are present.
std::vector<HeldConstant> hold(Inputs constants);

struct Prepared {
  std::shared_ptr<const CheckedNode> node;
  std::vector<HeldConstant> constants;
  int threads;
};

// Keeps a node findable for as long as it lives.
class PreparedHandle {
 public:
  explicit PreparedHandle(Prepared prepared);
  PreparedHandle(const PreparedHandle&) = delete;
  PreparedHandle& operator=(const PreparedHandle&) = delete;
  ~PreparedHandle();

  int64_t id() const { return id_; }

 private:
  int64_t id_;
};

Prepared find_prepared(int64_t id, const NodeType& type);

}  // namespace ow::ort
