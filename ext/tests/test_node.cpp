// The node contract, on an operator that uses all of it, and the schedule for row-wise work.
#include <atomic>
#include <cstring>

#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/pool.h"
#include "runtime/schedule.h"
#include "tests/support.h"

using namespace ow;
using namespace ow::test;
using enum DType;

namespace {

// Sum = Keep ? (Codes - Zero) * Scale + Shift + Extra : 0, as int32 or int64 by `wide`.
// Kept is a copy of Keep. Zero and Scale are absorbed only together.
class Affine final : public Node {
 public:
  explicit Affine(const Attributes& attributes) : wide_(*attributes.integer("wide")) {}

  bool accepts(const Signature& signature) const override {
    return (signature.outputs[0] == i64) == wide_;
  }
  std::vector<size_t> absorb(Inputs constants) override {
    if (!constants[1].present() || !constants[2].present()) return {};
    packed_ = {*constants[1].as<uint8_t>(), *constants[2].as<int32_t>()};
    return {1, 2};
  }
  KernelId kernel(Inputs inputs) const override { return {inputs[0].dtype, {Isa::scalar}}; }
  void infer(Inputs inputs, Outputs outputs) const override {
    for (Tensor& output : outputs) output.shape = inputs[0].shape;
  }
  size_t workspace(Inputs inputs, const Parallel&) const override {
    return inputs[0].shape.elements() * sizeof(int64_t);
  }
  void run(const Call& call) const override {
    const Inputs in = call.inputs;
    const auto [zero, scale] =
        packed_ ? *packed_ : std::pair<int, int>(*in[1].as<uint8_t>(), *in[2].as<int32_t>());
    OW_CHECK(reinterpret_cast<uintptr_t>(call.workspace) % 64 == 0, "unaligned workspace");
    int64_t* sums = static_cast<int64_t*>(call.workspace);
    for (int64_t i = 0; i < in[0].shape.elements(); ++i) {
      sums[i] = (in[0].as<int8_t>()[i] - zero) * scale + (in[4].present() ? *in[4].as<int>() : 0) +
                (in[5].present() ? *in[5].as<int>() : 0);
      sums[i] *= in[3].as<bool>()[i];
      if (wide_) call.outputs[0].as<int64_t>()[i] = sums[i];
      if (!wide_) call.outputs[0].as<int32_t>()[i] = static_cast<int32_t>(sums[i]);
    }
    if (call.outputs[2].present()) std::memcpy(call.outputs[2].data, in[3].data, in[3].bytes());
  }

 private:
  bool wide_;
  std::optional<std::pair<int, int>> packed_;
};

const std::vector<DType> kInputs{i8, u8, i32, boolean, i32, i32};
const NodeRegistration registration({
    .name = "Affine",
    .family = "affine",
    .inputs = {{"Codes"}, {"Zero"}, {"Scale"}, {"Keep"}, {"Shift", "", true}, {"Extra", "", true}},
    .outputs = {{"Sum"}, {"Unused", "", true}, {"Kept", "", true}},
    .signatures = {{kInputs, {i32, f32, boolean}}, {kInputs, {i64, f32, boolean}}},
    .attributes = {{"wide", int64_t{0}}},
    .create = create<Affine>,
});

template <class Action>
void check_refusal(const char* words, const Action& action) {
  std::string message;
  try {
    action();
  } catch (const std::exception& error) {
    message = error.what();
  }
  OW_CHECK(message.find(words) != std::string::npos, "got '%s'", message.c_str());
}

void check_contract(bool wide, bool absorb) {
  int8_t codes[] = {-5, 7, 100};
  uint8_t zero = 2;
  int32_t scale = 3, extra = 1000;
  bool keep[] = {true, false, true};
  std::vector<Tensor> inputs{
      {i8, {3}, codes}, {u8, {}, &zero}, {i32, {}, &scale}, {boolean, {3}, keep}, {},
      {i32, {}, &extra}};
  const NodeType& type = node_type("Affine");
  CheckedNode node(type, {{"wide", int64_t{wide}}});
  if (absorb) {
    OW_CHECK(node.absorb(std::vector<Tensor>{{}, inputs[1]}).empty(), "one constant alone");
    OW_CHECK(node.absorb(inputs) == (std::vector<size_t>{1, 2}), "both together");
    inputs[1] = inputs[2] = {};
  }
  Tensors views(node.output_count());
  const Outputs outputs = views.all();
  node.infer(inputs, outputs);
  OW_CHECK(outputs[0].dtype == (wide ? i64 : i32) && outputs[2].dtype == boolean, "types");
  OW_CHECK(type.hosted_name(node.signature(inputs)) == (wide ? "Affine_i64_f32_bool" : "Affine"),
           "%s", type.hosted_name(node.signature(inputs)).c_str());
  OW_CHECK(node.workspace(inputs, PoolParallel(1)) == 24, "workspace");

  const GuardedTensor sum(outputs[0].dtype, {3}), kept(boolean, {3});
  outputs[0] = sum, outputs[1] = {}, outputs[2] = kept;
  const int64_t calls = UsageCounter::snapshot()["affine.i8.scalar"];
  node.run(inputs, outputs, PoolParallel(1));
  OW_CHECK(UsageCounter::snapshot()[node.kernel_name(inputs)] == calls + 1, "usage");
  const int64_t expected[] = {979, 0, 1294};
  for (int i = 0; i < 3; ++i) {
    const int64_t got = wide ? sum.as<int64_t>()[i] : sum.as<int32_t>()[i];
    OW_CHECK(got == expected[i] && kept.as<bool>()[i] == keep[i], "element %d", i);
  }

  inputs[3].dtype = u8;
  check_refusal("the input types (int8, uint8, int32, uint8, int32) are not supported",
                [&] { node.infer(inputs, outputs); });
  inputs[3] = {};
  check_refusal("Affine: input Keep is missing", [&] { node.infer(inputs, outputs); });
}

void check_schedule() {
  const RowSchedule schedule({}, RowSchedule::parameters("rows", f32, 4096, 1024));
  for (int64_t rows : {0, 1, 7, 1000}) {
    for (int64_t width : {0, 1, 33, 5000}) {
      for (int threads : {1, 3}) {
        std::vector<std::atomic<int>> visits(rows);
        std::atomic<int> tasks = 0;
        schedule.run(rows, width, PoolParallel(threads), [&](Range part) {
          ++tasks;
          for (int64_t row = part.first; row < part.end(); ++row) ++visits[row];
        });
        OW_CHECK(std::ranges::all_of(visits, [](const auto& count) { return count == 1; }),
                 "%d rows of %d", int(rows), int(width));
        OW_CHECK((tasks > 1) == (rows > 1 && rows * width >= 4096), "%d rows of %d in %d tasks",
                 int(rows), int(width), tasks.load());
      }
    }
  }
}

void check_features() {
  for (Target target : usable_targets()) {
    OW_CHECK(cpu_features().contains(target.features), "%s", name_of(target));
    const Target bare =
        resolve_target(name_of(target), "avx512_bf16,avx512_vnni,avx_vnni,neon_dot,spare_adders");
    OW_CHECK(bare.isa == target.isa && Features{}.contains(bare.features), "%s", name_of(target));
    OW_CHECK(name_of(bare) == std::string(name_of(target.isa)), "%s", name_of(target));
  }
  check_refusal("unknown CPU feature 'mmx'", [] { resolve_target("", "avx_vnni,mmx"); });
}

}  // namespace

int main() {
  for (bool wide : {false, true}) {
    for (bool absorb : {false, true}) check_contract(wide, absorb);
  }
  check_schedule();
  check_features();
  return finish();
}
