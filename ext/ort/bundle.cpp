#include "ort/bundle.h"

#include <algorithm>

#include "ort/api.h"
#include "ort/context.h"
#include "runtime/errors.h"

namespace ow::ort {
namespace {

const MemoryInfo* cpu_memory() {
  static const MemoryInfo* const info = [] {
    MemoryInfo* created = nullptr;
    check(api.CreateCpuMemoryInfo(kArenaAllocator, kDefaultMemory, &created));
    return created;
  }();
  return info;
}

// Results are the host's outputs. The values between the steps come from its arena too.
class HostSlots {
 public:
  HostSlots(KernelContext* context, const Steps& steps)
      : context_(context), results_(steps.results()), slots_(steps.slot_count()) {
    check(api.KernelContext_GetAllocator(context, cpu_memory(), &allocator_));
  }
  ~HostSlots() {
    for (size_t slot = 0; slot < slots_.all().size(); ++slot) release(slot);
    api.ReleaseAllocator(allocator_);
  }

  Tensor& tensor(int slot) { return slots_.all()[slot].tensor; }

  void allocate(int index) {
    Slot& slot = slots_.all()[index];
    if (const auto found = std::ranges::find(results_, index); found != results_.end()) {
      return make_output(found - results_.begin(), slot.tensor);
    }
    check(api.AllocatorAlloc(allocator_, std::max<size_t>(slot.tensor.bytes(), 1), &slot.block));
    if (!slot.block) throw std::bad_alloc();
    slot.tensor.data = slot.block;
  }

  void hand_over(int from, int to) {
    Slot& heir = slots_.all()[to];
    heir.tensor.data = heir.block = std::exchange(slots_.all()[from].block, nullptr);
  }

  void release(int index) {
    if (void* block = std::exchange(slots_.all()[index].block, nullptr))
      consume(api.AllocatorFree(allocator_, block));
  }

 private:
  struct Slot {
    void* block = nullptr;
    Tensor tensor;
  };

  void make_output(size_t index, Tensor& tensor) const {
    Value* value = nullptr;
    check(api.KernelContext_GetOutput(context_, index, tensor.shape.begin(), tensor.shape.rank(),
                                      &value));
    // The host goes by the graph's word for the type, and would allocate for that.
    const DType made = tensor.dtype;
    if (value) view(value, tensor);
    if (!value || tensor.dtype != made) {
      throw TypeError(std::string("a node makes ") + long_name(made) +
                      ", but the model declares another type for that value");
    }
  }

  KernelContext* context_;
  const std::vector<int>& results_;
  SmallArray<Slot> slots_;
  Allocator* allocator_ = nullptr;
};

}  // namespace

Bundle::Bundle(const KernelInfo* info) {
  int64_t id = 0;
  consume(api.KernelInfoGetAttribute_int64(info, "prepared", &id));  // no handle has the id 0
  prepared_ = find_prepared(id, nullptr);
  lines_ = prepared_.steps->lines();
}

void Bundle::compute(KernelContext* context) const {
  lines_.fetch();
  const Steps& steps = *prepared_.steps;
  HostSlots slots(context, steps);
  for (int index = 0; index < steps.given(); ++index) {
    const Value* value = nullptr;
    check(api.KernelContext_GetInput(context, index, &value));
    view(value, slots.tensor(index));
  }
  steps.run(slots, HostParallel(context, prepared_.threads));
}

}  // namespace ow::ort
