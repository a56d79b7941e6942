// CompiledKernel: runs a user's own C++ as any other node, on the caller's threads.

#include <mutex>

#include "nodes/compiled/entries.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/schedule.h"

namespace ow::compiled {
namespace {

constexpr const char* kUsersPrefix = "user.";

RowSchedule::Parameters parameters(DType dtype) {
  return RowSchedule::parameters("compiled", dtype, 1 << 16, 1 << 14);
}

// One call of the entry, and the services that it may ask for.
class Visit {
 public:
  Visit(const Attributes& attributes, Inputs inputs, Outputs outputs, const RowSchedule& schedule,
        const Parallel* parallel)
      : attributes_(attributes), outputs_(outputs), schedule_(schedule), parallel_(parallel) {
    for (int i = 0; i < kMostInputs; ++i) host_.inputs[i] = view(inputs[i]);
    for (int i = 0; i < kMostOutputs; ++i)
      host_.outputs[i] =
          parallel && i < std::ssize(outputs) ? view(outputs[i]) : View{nullptr, nullptr, -1};
  }

  void call(Entry entry) {
    entry(&host_, parallel_ != nullptr);
    if (error_) std::rethrow_exception(error_);
  }

 private:
  static View view(const Tensor& tensor) {
    return {tensor.data, tensor.shape.begin(),
            tensor.present() ? static_cast<int64_t>(tensor.shape.rank()) : -1};
  }

  template <class Action>
  static bool attempt(void* self, const Action& action) {
    Visit& visit = *static_cast<Visit*>(self);
    try {
      action(visit);
      return true;
    } catch (...) {
      const std::lock_guard lock(visit.mutex_);
      if (!visit.error_) visit.error_ = std::current_exception();
      return false;
    }
  }

  template <class Value>
  static Value found(std::optional<Value> value, const char* name) {
    if (value) return *value;
    throw ValueError(std::string("the kernel reads the attribute '") + name +
                     "', but the node has no single number or string of that name");
  }

  static bool set_shape(void* self, int output, const int64_t* dims, int64_t rank) {
    return attempt(self, [&](Visit& visit) {
      if (visit.parallel_) throw ValueError("set_shape belongs in shapes(), not in run()");
      if (output < 0 || output >= std::ssize(visit.outputs_))
        throw ValueError("set_shape names an output that the operator does not have");
      if (std::any_of(dims, dims + rank, [](int64_t dim) { return dim < 0; }))
        throw ValueError("set_shape was given a negative size");
      visit.outputs_[output].shape.assign(dims, rank);
    });
  }
  static bool number(void* self, const char* name, double* value) {
    return attempt(self, [&](Visit& visit) {
      *value = found(visit.attributes_.number(kUsersPrefix + std::string(name)), name);
    });
  }
  static bool text(void* self, const char* name, const char** value) {
    return attempt(self, [&](Visit&) {
      thread_local std::string latest;  // the kernel copies it at once
      latest = found(static_cast<Visit*>(self)->attributes_.text(kUsersPrefix + std::string(name)),
                     name);
      *value = latest.c_str();
    });
  }
  static bool for_rows(void* self, int64_t rows, int64_t width,
                       void (*body)(void*, int64_t, int64_t), void* context) {
    return attempt(self, [&](Visit& visit) {
      if (!visit.parallel_) throw ValueError("for_rows belongs in run(), not in shapes()");
      if (rows <= 0) return;
      if (visit.sharing_.exchange(true)) return body(context, 0, rows);  // one inside another
      visit.schedule_.run(rows, std::max<int64_t>(width, 1), *visit.parallel_,
                          [&](Range part) { body(context, part.first, part.end()); });
      visit.sharing_ = false;
    });
  }
  static void fail(void* self, const char* message) {
    attempt(self, [&](Visit&) { throw ValueError(message); });
  }

  Host host_{this, {}, {}, set_shape, number, text, for_rows, fail};
  const Attributes& attributes_;
  Outputs outputs_;
  const RowSchedule& schedule_;
  const Parallel* parallel_;
  std::atomic<bool> sharing_{false};
  std::mutex mutex_;
  std::exception_ptr error_;
};

class CompiledKernel final : public Node {
 public:
  explicit CompiledKernel(const Attributes& attributes)
      : attributes_(attributes),
        loaded_(find_entry(*attributes.integer("kernel"))),
        schedule_(attributes, parameters(loaded_.kernel.dtype)) {}

  bool accepts(const Signature& signature) const override {
    return signature.inputs[0] == loaded_.kernel.dtype;
  }
  std::string family() const override { return loaded_.family; }
  KernelId kernel(Inputs) const override { return loaded_.kernel; }

  void infer(Inputs inputs, Outputs outputs) const override {
    for (int i = 0; i < kMostOutputs; ++i)
      outputs[i].shape = i < loaded_.outputs ? inputs[0].shape : Shape{0};
    Visit(attributes_, inputs, outputs.first(loaded_.outputs), schedule_, nullptr)
        .call(loaded_.entry);
  }

  void run(const Call& call) const override {
    Visit(attributes_, call.inputs, call.outputs.first(loaded_.outputs), schedule_, &call.parallel)
        .call(loaded_.entry);
  }

 private:
  Attributes attributes_;
  const Loaded& loaded_;
  RowSchedule schedule_;
};

std::string numbered(char letter, int digit) { return {letter, static_cast<char>('0' + digit)}; }

NodeType compiled_type() {
  NodeType type{
      .name = "CompiledKernel",
      .family = "compiled",
      .inputs = {},
      .outputs = {},
      .signatures = {},
      .attributes = {AttributeSpec::required("kernel", int64_t{0}, "a loaded kernel's number")},
      .create = create<CompiledKernel>};
  for (int i = 0; i < kMostInputs; ++i) type.inputs.push_back({numbered('X', i), "", i > 0});
  for (int i = 0; i < kMostOutputs; ++i) type.outputs.push_back({numbered('Y', i), "", i > 0});
  for (DType dtype : {DType::f32, DType::f64}) {
    type.signatures.push_back({std::vector(kMostInputs, dtype), std::vector(kMostOutputs, dtype)});
    for (const TuningParameter& parameter : parameters(dtype)) type.tuning.push_back(parameter);
  }
  return type;
}

const NodeRegistration compiled_node(compiled_type());

}  // namespace
}  // namespace ow::compiled
