// Nodes that a Session built, and whose weights it packed, before ONNX Runtime saw the graph.
// The graph names one by its "prepared" attribute and leaves out those weights, which
// ONNX Runtime would otherwise hold a second time.
#pragma once

#include <memory>

#include "runtime/node.h"

namespace ow::ort {

struct Prepared {
  std::shared_ptr<const CheckedNode> node;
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
