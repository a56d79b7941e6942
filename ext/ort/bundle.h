// Several of our nodes as one of the host's, which takes time over each node of every run.
// Only a Session makes these, and no saved model holds one.
#pragma once

#include "ort/abi.h"
#include "ort/prepared.h"

namespace ow::ort {

class Bundle {
 public:
  static constexpr const char* kName = "Bundle";

  explicit Bundle(const KernelInfo* info);
  void compute(KernelContext* context) const;

 private:
  Prepared prepared_;
  CacheLines lines_;
};

}  // namespace ow::ort
