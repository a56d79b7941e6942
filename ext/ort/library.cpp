// The entry point that makes this a custom-operator library: one operator per type signature.

#include <cstdio>
#include <limits>

#include "ort/api.h"
#include "ort/bundle.h"
#include "ort/kernel.h"

namespace ow::ort {
namespace {

struct Overload : CustomOp {
  const NodeType* type;
  const Signature* signature;
  std::string name;
};

const Overload& self(const CustomOp* op) { return *static_cast<const Overload*>(op); }

using Op = const CustomOp*;

// InferOutputShapeFn stays null: the host passes an unknown rank as rank 0, and would then fold
// wrong shapes. Lowered models state their shapes as value_info instead.
template <class Runner>
CustomOp common_callbacks() {
  CustomOp op{};
  op.version = kApiVersion;
  op.GetExecutionProviderType = [](Op) { return "CPUExecutionProvider"; };
  op.GetInputMemoryType = [](Op, size_t) { return kDefaultMemory; };
  op.GetStartVersion = [](Op) { return 1; };
  op.GetEndVersion = [](Op) { return std::numeric_limits<int>::max(); };
  op.KernelComputeV2 = [](void* kernel, KernelContext* context) {
    return to_status([&] { static_cast<const Runner*>(kernel)->compute(context); });
  };
  op.KernelDestroy = [](void* kernel) { delete static_cast<Runner*>(kernel); };
  return op;
}

CustomOp overload_callbacks() {
  CustomOp op = common_callbacks<Kernel>();
  op.GetName = [](Op o) { return self(o).name.c_str(); };
  op.GetInputTypeCount = [](Op o) { return self(o).signature->inputs.size(); };
  op.GetInputType = [](Op o, size_t i) { return static_cast<int>(self(o).signature->inputs[i]); };
  op.GetOutputTypeCount = [](Op o) { return self(o).signature->outputs.size(); };
  op.GetOutputType = [](Op o, size_t i) { return static_cast<int>(self(o).signature->outputs[i]); };
  // A Session leaves out the inputs that a node has absorbed. The node itself misses any other.
  op.GetInputCharacteristic = [](Op, size_t i) { return i == 0 ? kRequired : kOptional; };
  op.GetOutputCharacteristic = [](Op o, size_t i) {
    return self(o).type->outputs[i].optional ? kOptional : kRequired;
  };
  op.CreateKernelV2 = [](Op o, const void*, const KernelInfo* info, void** kernel) {
    return to_status([&] { *kernel = new Kernel(*self(o).type, info); });
  };
  return op;
}

// Any number of inputs and outputs, each of any type.
CustomOp bundle_callbacks() {
  CustomOp op = common_callbacks<Bundle>();
  op.GetName = [](Op) { return Bundle::kName; };
  op.GetInputTypeCount = op.GetOutputTypeCount = [](Op) { return size_t{1}; };
  op.GetInputType = op.GetOutputType = [](Op, size_t) { return kAnyType; };
  op.GetInputCharacteristic = op.GetOutputCharacteristic = [](Op, size_t) { return kVariadic; };
  op.GetVariadicInputMinArity = op.GetVariadicOutputMinArity = [](Op) { return 1; };
  op.GetVariadicInputHomogeneity = op.GetVariadicOutputHomogeneity = [](Op) { return 0; };
  op.CreateKernelV2 = [](Op, const void*, const KernelInfo* info, void** kernel) {
    return to_status([&] { *kernel = new Bundle(info); });
  };
  return op;
}

// Sessions keep pointers into the domain, so it lives as long as the process.
Domain* create_domain() {
  Domain* domain = nullptr;
  check(api.CreateCustomOpDomain("ai.opwright", &domain));
  for (const NodeType* type : node_types()) {
    for (const Signature& signature : type->signatures) {
      check(api.CustomOpDomain_Add(domain, new Overload{overload_callbacks(), type, &signature,
                                                        type->hosted_name(signature)}));
    }
  }
  check(api.CustomOpDomain_Add(domain, new CustomOp(bundle_callbacks())));
  return domain;
}

// Asked for a table that it lacks, the host would print an error.
bool has_newer_api(const ApiBase& base) {
  unsigned major = 0, minor = 0;
  return std::sscanf(base.GetVersionString(), "%u.%u", &major, &minor) == 2 && major == 1 &&
         minor >= kNewerApiVersion;
}

bool bind(const ApiBase& base) {
  const Function* table = base.GetApi(kApiVersion);
  if (!table) return false;
#define OW_BIND(name, position, ...) \
  api.name = reinterpret_cast<decltype(api.name)>(table[position]);
  OW_ORT_FUNCTIONS(OW_BIND)
  if (has_newer_api(base) && (table = base.GetApi(kNewerApiVersion))) {
    OW_NEWER_ORT_FUNCTIONS(OW_BIND)
  }
#undef OW_BIND
  return true;
}

}  // namespace

extern "C" Status* RegisterCustomOps(SessionOptions* options, const ApiBase* base) noexcept {
  static const bool bound = bind(*base);
  if (!bound) {
    char message[128];
    std::snprintf(message, sizeof message, "opwright needs ONNX Runtime 1.%u or later, not %s",
                  kApiVersion, base->GetVersionString());
    return reinterpret_cast<decltype(api.CreateStatus)>(base->GetApi(1)[0])(kFail, message);
  }
  return to_status([&] {
    static Domain* const domain = create_domain();
    check(api.AddCustomOpDomain(options, domain));
  });
}

}  // namespace ow::ort
