// The per-run work of a Session: checking feeds, and calling kernels directly.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/bindings.h"
#include "python/shared_node.h"
#include "runtime/steps.h"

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

// The slots of its Steps hold the feeds first, then the constants, then what the steps make.
class DirectPlan {
 public:
  // The node, the slots that it reads, and whether each of its outputs is wanted.
  using StepSpec = std::tuple<SharedNode, std::vector<int>, std::vector<bool>>;

  using Outlets = nb::typed<nb::dict, nb::str, int>;

  DirectPlan(std::vector<nb::str> feeds, std::vector<nb::object> constants,
             const std::vector<StepSpec>& steps, Outlets outputs, int threads)
      : feeds_(std::move(feeds)),
        constants_(std::move(constants)),
        outputs_(std::move(outputs)),
        steps_(feeds_.size() + constants_.size(), specs_of(steps),
               nb::cast<std::vector<int>>(outputs_.values())),
        threads_(threads) {}

  nb::list run(nb::handle names, const nb::dict& feeds, nb::handle run_options) const {
    SmallArray<Slot> storage(steps_.slot_count());
    Slots slots{storage.all()};
    auto next = slots.all.begin();
    // Each slot holds its array: another thread may change the dict while we compute.
    for (const nb::str& name : feeds_) (next++)->hold(feeds[name]);
    for (const nb::object& constant : constants_) (next++)->hold(constant);

    compute(threads_, [&](const Parallel& parallel) { steps_.run(slots, parallel); }, run_options);

    nb::list results;
    if (names.is_none()) {
      for (int slot : steps_.results()) results.append(slots.all[slot].result());
    } else {
      for (nb::handle name : names)
        results.append(slots.all[nb::cast<int>(outputs_[name])].result());
    }
    return results;
  }

 private:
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

  struct Slots {
    std::span<Slot> all;

    Tensor& tensor(int slot) { return all[slot].tensor; }
    void allocate(int index) {
      Slot& slot = all[index];
      slot.buffer = CachedBuffer(slot.tensor.bytes());
      slot.tensor.data = slot.buffer.data();
    }
    void release(int slot) { all[slot].buffer = CachedBuffer(); }
  };

  static std::vector<Steps::Spec> specs_of(const std::vector<StepSpec>& steps) {
    std::vector<Steps::Spec> specs;
    for (const auto& [shared, inputs, wanted] : steps)
      specs.push_back({shared.node, inputs, wanted});
    return specs;
  }

  std::vector<nb::str> feeds_;
  std::vector<nb::object> constants_;
  nb::dict outputs_;  // name to slot
  Steps steps_;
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
