// The per-run work of a Session: checking feeds, and calling kernels directly.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/bindings.h"
#include "python/shared_node.h"
#include "runtime/errors.h"

namespace ow::python {
namespace {

// Only says whether feeds can be used as they are. Python converts the others, or explains.
class FeedCheck {
 public:
  using Input = std::tuple<nb::str, nb::object, DeclaredShape>;

  explicit FeedCheck(std::vector<Input> inputs) : inputs_(std::move(inputs)) {}

  bool accepts(nb::handle feeds) const {
    if (!PyDict_CheckExact(feeds.ptr()) || PyDict_Size(feeds.ptr()) != std::ssize(inputs_))
      return false;
    SharedSizes shared;
    shared.fill(-1);
    for (const auto& [name, dtype, shape] : inputs_) {
      PyObject* value = PyDict_GetItem(feeds.ptr(), name.ptr());
      if (!value || !conforms(value, dtype, shape, shared)) return false;
    }
    return true;
  }

 private:
  std::vector<Input> inputs_;
};

// Values live in numbered slots: the feeds first, then the constants, then what the steps make.
class DirectPlan {
 public:
  static constexpr int kAbsent = -1;
  // The node, the slots that it reads, and whether each of its outputs is wanted.
  using StepSpec = std::tuple<SharedNode, std::vector<int>, std::vector<bool>>;

  using Outlets = nb::typed<nb::dict, nb::str, int>;

  DirectPlan(std::vector<nb::str> feeds, std::vector<nb::object> constants,
             const std::vector<StepSpec>& steps, Outlets outputs, int threads)
      : feeds_(std::move(feeds)),
        constants_(std::move(constants)),
        outputs_(std::move(outputs)),
        threads_(threads) {
    first_made_ = slot_count_ = static_cast<int>(feeds_.size() + constants_.size());
    for (const auto& [shared, inputs, wanted] : steps) {
      const auto known = [&](int slot) { return slot >= kAbsent && slot < slot_count_; };
      if (inputs.size() > shared.node->input_count() || !std::ranges::all_of(inputs, known)) {
        throw ValueError("a step reads a value that does not exist");
      }
      Step& step = steps_.emplace_back(Step{shared.node, inputs, {}, {}});
      for (const Port& port : shared.node->type().outputs) {
        const size_t index = step.outputs.size();
        const bool is_wanted = index < wanted.size() && wanted[index];
        if (!is_wanted && !port.optional)
          throw ValueError("output " + port.name + " must be named");
        step.outputs.push_back(is_wanted ? slot_count_++ : kAbsent);
      }
    }
    for (nb::handle slot : outputs_.values()) {
      output_slots_.push_back(nb::cast<int>(slot));
      if (output_slots_.back() < first_made_ || output_slots_.back() >= slot_count_) {
        throw ValueError("every output must be made by a step");
      }
    }
    schedule_releases();
  }

  nb::list run(nb::handle names, const nb::dict& feeds, nb::handle run_options) const {
    SmallArray<Slot> storage(slot_count_);
    const std::span<Slot> slots = storage.all();
    auto next = slots.begin();
    // Each slot holds its array: another thread may change the dict while we compute.
    for (const nb::str& name : feeds_) (next++)->hold(feeds[name]);
    for (const nb::object& constant : constants_) (next++)->hold(constant);

    const auto all_steps = [&](const Parallel& parallel) {
      for (const Step& step : steps_) execute(step, slots, parallel);
    };
    compute(threads_, all_steps, run_options);

    nb::list results;
    if (names.is_none()) {
      for (int slot : output_slots_) results.append(slots[slot].result());
    } else {
      for (nb::handle name : names) results.append(slots[nb::cast<int>(outputs_[name])].result());
    }
    return results;
  }

 private:
  struct Step {
    std::shared_ptr<const CheckedNode> node;
    std::vector<int> inputs;
    std::vector<int> outputs;
    std::vector<int> releases;
  };

  struct Slot {
    Tensor tensor;
    CachedBuffer buffer;
    nb::object array;

    void hold(nb::object given) {
      array = std::move(given);
      view(array, tensor);
    }
    const nb::object& result() {
      if (!array.is_valid()) array = to_array(tensor, std::move(buffer));
      return array;
    }
  };

  void schedule_releases() {
    std::vector<Step*> last_use(slot_count_, nullptr);
    for (Step& step : steps_) {
      for (int slot : step.inputs) {
        if (slot >= first_made_) last_use[slot] = &step;
      }
      for (int slot : step.outputs) {
        if (slot != kAbsent) last_use[slot] = &step;
      }
    }
    for (int slot : output_slots_) last_use[slot] = nullptr;
    for (int slot = first_made_; slot < slot_count_; ++slot) {
      if (last_use[slot]) last_use[slot]->releases.push_back(slot);
    }
  }

  static void execute(const Step& step, std::span<Slot> slots, const Parallel& parallel) {
    Tensors input_views(step.node->input_count()), output_views(step.node->output_count());
    const std::span<Tensor> inputs = input_views.all(), outputs = output_views.all();
    for (size_t i = 0; i < step.inputs.size(); ++i) {
      if (step.inputs[i] != kAbsent) inputs[i] = slots[step.inputs[i]].tensor;
    }
    step.node->infer(inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (step.outputs[i] == kAbsent) {
        outputs[i] = {};
        continue;
      }
      Slot& slot = slots[step.outputs[i]];
      slot.buffer = CachedBuffer(outputs[i].bytes());
      outputs[i].data = slot.buffer.data();
      slot.tensor = outputs[i];
    }
    step.node->run(inputs, outputs, parallel);
    for (int slot : step.releases) slots[slot].buffer = CachedBuffer();
  }

  std::vector<nb::str> feeds_;
  std::vector<nb::object> constants_;
  std::vector<Step> steps_;
  nb::dict outputs_;  // name to slot
  std::vector<int> output_slots_;
  int first_made_;
  int slot_count_;
  int threads_;
};

}  // namespace

void bind_plan(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<FeedCheck>(module, "FeedCheck")
      .def(nb::init<std::vector<FeedCheck::Input>>(), "inputs"_a)
      .def("accepts", &FeedCheck::accepts, "feeds"_a.none());
  nb::class_<DirectPlan>(module, "DirectPlan")
      .def(nb::init<std::vector<nb::str>, std::vector<nb::object>,
                    const std::vector<DirectPlan::StepSpec>&, DirectPlan::Outlets, int>(),
           "feeds"_a, "constants"_a, "steps"_a, "outputs"_a, "threads"_a)
      .def("run", &DirectPlan::run, "names"_a.none(), "feeds"_a, "run_options"_a.none(),
           nb::sig("def run(self, names: list[str] | None, feeds: dict[str, typing.Any], "
                   "run_options: object) -> list[typing.Any]"));
}

}  // namespace ow::python
