#include "runtime/steps.h"

#include <algorithm>

#include "runtime/errors.h"

namespace ow {

std::vector<HeldConstant> hold(Inputs constants) {
  std::vector<HeldConstant> held;
  for (size_t index = 0; index < constants.size(); ++index) {
    const Tensor& given = constants[index];
    if (!given.present()) continue;
    const auto copy = std::make_shared<const Buffer>(given.bytes());
    std::copy_n(given.as<char>(), given.bytes(), static_cast<char*>(copy->data()));
    held.push_back({index, copy, {given.dtype, given.shape, copy->data()}});
  }
  return held;
}

Steps::Steps(int given, std::vector<Spec> specs, std::vector<int> results)
    : given_(given), slot_count_(given), results_(std::move(results)) {
  for (Spec& spec : specs) {
    const auto known = [&](int slot) { return slot >= kAbsent && slot < slot_count_; };
    if (spec.inputs.size() > spec.node->input_count() || !std::ranges::all_of(spec.inputs, known)) {
      throw ValueError("a step reads a value that does not exist");
    }
    Step& step = steps_.emplace_back(Step{std::move(spec), {}, {}});
    for (const Port& port : step.node->type().outputs) {
      const size_t index = step.outputs.size();
      const bool is_wanted = index < step.wanted.size() && step.wanted[index];
      if (!is_wanted && !port.optional) throw ValueError("output " + port.name + " must be named");
      step.outputs.push_back(is_wanted ? slot_count_++ : kAbsent);
    }
  }
  for (int slot : results_) {
    if (slot < given_ || slot >= slot_count_)
      throw ValueError("every output must be made by a step");
  }
  schedule_releases();
}

CacheLines Steps::lines() const {
  CacheLines lines;
  lines.add(steps_), lines.add(results_);
  for (const Step& step : steps_) {
    step.node->note_lines(lines);
    lines.add(step.inputs), lines.add(step.outputs), lines.add(step.releases);
    for (const HeldConstant& held : step.constants) {
      lines.add(&held.index, sizeof held.index), lines.add(held.tensor.shape.begin(), 1);
      lines.add(&held.tensor.data, sizeof held.tensor.data);
    }
  }
  return lines;
}

void Steps::schedule_releases() {
  std::vector<Step*> last_use(slot_count_, nullptr);
  for (Step& step : steps_) {
    for (int slot : step.inputs) {
      if (slot >= given_) last_use[slot] = &step;
    }
    for (int slot : step.outputs) {
      if (slot != kAbsent) last_use[slot] = &step;
    }
  }
  for (int slot : results_) last_use[slot] = nullptr;
  for (int slot = given_; slot < slot_count_; ++slot) {
    if (last_use[slot]) last_use[slot]->releases.push_back(slot);
  }
  for (Step& step : steps_) {
    const int x = step.inputs.empty() ? kAbsent : step.inputs[0], y = step.outputs[0];
    step.may_overwrite = step.node->type().works_in_place && x >= given_ && y != kAbsent &&
                         last_use[x] == &step && last_use[y] &&
                         std::ranges::count(step.inputs, x) == 1;
  }
}

}  // namespace ow
