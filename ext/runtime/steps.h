// Nodes that run one after another. Their values live in numbered slots: the given ones first,
// and then what the steps make. The caller supplies the memory.
#pragma once

#include <memory>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/node.h"

namespace ow {

// A copy of a small constant input. A host would take time over it on every run.
struct HeldConstant {
  size_t index;
  std::shared_ptr<const Buffer> buffer;
  Tensor tensor;
};

// Of those that are present.
std::vector<HeldConstant> hold(Inputs constants);

class Steps {
 public:
  static constexpr int kAbsent = -1;

  struct Spec {
    std::shared_ptr<const CheckedNode> node;
    std::vector<int> inputs;   // slots
    std::vector<bool> wanted;  // for each output; those that are get the next slots
    std::vector<HeldConstant> constants{};
  };

  // The results are the slots that outlast the run.
  Steps(int given, std::vector<Spec> specs, std::vector<int> results);

  int given() const { return given_; }
  int slot_count() const { return slot_count_; }
  const std::vector<int>& results() const { return results_; }

  // What run() reads besides tensors.
  CacheLines lines() const;

  // slots.tensor(slot) is a Tensor&. slots.allocate(slot) gives it data for its type and shape,
  // and slots.release(slot) comes after the last use of one that is not a result. If there is a
  // slots.hand_over(from, to), it may give one slot's data to another in place of those two.
  template <class Slots>
  void run(Slots& slots, const Parallel& parallel) const {
    for (const Step& step : steps_) execute(step, slots, parallel);
  }

 private:
  struct Step : Spec {
    std::vector<int> outputs;
    std::vector<int> releases;
    bool may_overwrite = false;  // its first input, with its first output
  };

  void schedule_releases();

  // That spares the caches a second tensor.
  template <class Slots>
  static bool overwrites(const Step& step, Slots& slots, const Tensor& x, const Tensor& y) {
    if constexpr (requires { slots.hand_over(0, 0); }) {
      if (step.may_overwrite && x.dtype == y.dtype && x.shape == y.shape) {
        slots.hand_over(step.inputs[0], step.outputs[0]);
        return true;
      }
    }
    return false;
  }

  template <class Slots>
  static void execute(const Step& step, Slots& slots, const Parallel& parallel) {
    Tensors input_views(step.node->input_count()), output_views(step.node->output_count());
    const std::span<Tensor> inputs = input_views.all(), outputs = output_views.all();
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != kAbsent) inputs[i] = slots.tensor(step.inputs[i]);
    }
    for (const HeldConstant& held : step.constants) inputs[held.index] = held.tensor;
    step.node->infer(inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const int slot = step.outputs[i];
      if (slot == kAbsent) {
        outputs[i] = {};
        continue;
      }
      slots.tensor(slot) = outputs[i];
      if (i > 0 || !overwrites(step, slots, inputs[0], outputs[0])) slots.allocate(slot);
      outputs[i].data = slots.tensor(slot).data;
    }
    step.node->run(inputs, outputs, parallel);
    for (int slot : step.releases) slots.release(slot);
  }

  int given_;
  int slot_count_;
  std::vector<Step> steps_;
  std::vector<int> results_;
};

}  // namespace ow
