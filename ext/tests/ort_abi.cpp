// Compiles only if our declarations agree with ONNX Runtime's official header.

#include <onnxruntime_c_api.h>

#include <type_traits>

#include "ort/abi.h"

namespace ours = ow::ort;

// Two types pass alike if both are pointers, both void, or integers or enumerations of one size.
template <class T>
constexpr int passing() {
  if constexpr (std::is_void_v<T>) {
    return 0;
  } else {
    return std::is_pointer_v<T> ? -1 : int{sizeof(T)};
  }
}

template <class R, class... A, class S, class... B>
constexpr bool same_call(R (*)(A...), S (*)(B...)) {
  return passing<R>() == passing<S>() && ((passing<A>() == passing<B>()) && ...);
}

#define CHECK_FUNCTION(name, position, ...)                          \
  static_assert(offsetof(OrtApi, name) == position * sizeof(void*)); \
  static_assert(same_call(decltype(OrtApi::name){}, decltype(ours::Api::name){}));
OW_ORT_FUNCTIONS(CHECK_FUNCTION)
OW_NEWER_ORT_FUNCTIONS(CHECK_FUNCTION)

#define CHECK_OFFSET(name) \
  static_assert(offsetof(OrtCustomOp, name) == offsetof(ours::CustomOp, name));
#define CHECK_CALLBACK(name) \
  CHECK_OFFSET(name)         \
  static_assert(same_call(decltype(OrtCustomOp::name){}, decltype(ours::CustomOp::name){}));
CHECK_OFFSET(version)
CHECK_OFFSET(InferOutputShapeFn)
CHECK_CALLBACK(GetName)
CHECK_CALLBACK(GetExecutionProviderType)
CHECK_CALLBACK(GetInputType)
CHECK_CALLBACK(GetInputTypeCount)
CHECK_CALLBACK(GetOutputType)
CHECK_CALLBACK(GetOutputTypeCount)
CHECK_CALLBACK(KernelDestroy)
CHECK_CALLBACK(GetInputCharacteristic)
CHECK_CALLBACK(GetOutputCharacteristic)
CHECK_CALLBACK(GetInputMemoryType)
CHECK_CALLBACK(GetVariadicInputMinArity)
CHECK_CALLBACK(GetVariadicInputHomogeneity)
CHECK_CALLBACK(GetVariadicOutputMinArity)
CHECK_CALLBACK(GetVariadicOutputHomogeneity)
CHECK_CALLBACK(CreateKernelV2)
CHECK_CALLBACK(KernelComputeV2)
CHECK_CALLBACK(GetStartVersion)
CHECK_CALLBACK(GetEndVersion)

static_assert(offsetof(OrtApiBase, GetApi) == offsetof(ours::ApiBase, GetApi));
static_assert(offsetof(OrtApiBase, GetVersionString) == offsetof(ours::ApiBase, GetVersionString));
static_assert(ours::kFail == ORT_FAIL && ours::kInvalidArgument == ORT_INVALID_ARGUMENT);
static_assert(ours::kRequired == INPUT_OUTPUT_REQUIRED && ours::kOptional == INPUT_OUTPUT_OPTIONAL);
static_assert(ours::kVariadic == INPUT_OUTPUT_VARIADIC);
static_assert(ours::kAnyType == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
static_assert(ours::kDefaultMemory == OrtMemTypeDefault &&
              ours::kArenaAllocator == OrtArenaAllocator);
static_assert(ours::kNewerApiVersion <= ORT_API_VERSION);
