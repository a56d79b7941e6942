#include "ort/context.h"

#include <atomic>
#include <memory>

#include "ort/api.h"
#include "runtime/machine.h"

namespace ow::ort {
namespace {

// The host allocates several blocks for each of these.
void copy_type_and_shape(const Value* value, Tensor& tensor) {
  ShapeInfo* raw = nullptr;
  check(api.GetTensorTypeAndShape(value, &raw));
  const std::unique_ptr<ShapeInfo, void (*)(ShapeInfo*)> info(raw,
                                                              api.ReleaseTensorTypeAndShapeInfo);
  int dtype = 0;
  size_t rank = 0;
  check(api.GetTensorElementType(raw, &dtype));
  check(api.GetDimensionsCount(raw, &rank));
  tensor.dtype = static_cast<DType>(dtype);
  tensor.shape.resize(rank);
  check(api.GetDimensions(raw, tensor.shape.begin(), rank));
}

}  // namespace

void view(const Value* value, Tensor& tensor) {
  if (const auto refer = api.GetTensorElementTypeAndShapeDataReference) {
    int dtype = 0;
    const int64_t* dims = nullptr;
    size_t rank = 0;
    check(refer(value, &dtype, &dims, &rank));
    tensor.dtype = static_cast<DType>(dtype);
    tensor.shape.assign(dims, rank);
  } else {
    copy_type_and_shape(value, tensor);
  }
  check(api.GetTensorMutableData(const_cast<Value*>(value), &tensor.data));
}

// The host does not say how large its pool is, so for a saved model this is a guess.
int HostParallel::workers() const {
  if (workers_ <= 0) workers_ = default_threads();
  return workers_;
}

void HostParallel::run(int64_t count, int max_workers, Task task, const void* context) const {
  if (count <= 1 || max_workers <= 1 || threads_ == 1) {
    for (int64_t index = 0; index < count; ++index) task(context, index);
    return;
  }
  struct Job {
    Task task;
    const void* context;
    std::atomic<bool> failed{false};
    std::exception_ptr error{};
  } job{task, context};
  const auto call = [](void* data, size_t index) {
    Job& shared = *static_cast<Job*>(data);
    try {
      shared.task(shared.context, static_cast<int64_t>(index));
    } catch (...) {
      if (!shared.failed.exchange(true)) shared.error = std::current_exception();
    }
  };
  // Zero batches lets the host hand out single tasks to all of its threads.
  const size_t batches = max_workers < workers() ? max_workers : 0;
  check(api.KernelContext_ParallelFor(context_, call, count, batches, &job));
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace ow::ort
