// What a kernel takes from the host during a run: its values and its threads.
#pragma once

#include "ort/abi.h"
#include "runtime/parallel.h"
#include "runtime/tensor.h"

namespace ow::ort {

void view(const Value* value, Tensor& tensor);

class HostParallel final : public Parallel {
 public:
  HostParallel(const KernelContext* context, int threads)
      : context_(context), threads_(threads), workers_(threads) {}

  int workers() const override;

 private:
  void run(int64_t count, int max_workers, Task task, const void* context) const override;

  const KernelContext* context_;
  int threads_;
  mutable int workers_;
};

}  // namespace ow::ort
