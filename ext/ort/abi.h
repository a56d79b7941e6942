// The part of ONNX Runtime's C ABI that we use. Its wheel ships no headers, and its function
// table only ever grows, so a position found once holds for every later release.
// tests/ort_abi.cpp checks these declarations against the official header.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ow::ort {

inline constexpr uint32_t kApiVersion = 17;  // the first with KernelContext_ParallelFor
inline constexpr uint32_t kNewerApiVersion = 24;
inline constexpr int kFail = 1, kInvalidArgument = 2;
inline constexpr int kRequired = 0, kOptional = 1, kVariadic = 2;
inline constexpr int kDefaultMemory = 0, kArenaAllocator = 1;
inline constexpr int kAnyType = 0;

struct Status;
struct SessionOptions;
struct Domain;
struct KernelInfo;
struct KernelContext;
struct Value;
struct ShapeInfo;
struct MemoryInfo;
struct Allocator;
struct CustomOp;

// X(name, position, result, parameters...)
// clang-format off
#define OW_ORT_FUNCTIONS(X)                                                                        \
  X(CreateStatus, 0, Status*, int, const char*)                                                    \
  X(GetErrorMessage, 2, const char*, const Status*)                                                \
  X(CreateCustomOpDomain, 26, Status*, const char*, Domain**)                                      \
  X(CustomOpDomain_Add, 27, Status*, Domain*, const CustomOp*)                                     \
  X(AddCustomOpDomain, 28, Status*, SessionOptions*, Domain*)                                      \
  X(GetTensorMutableData, 51, Status*, Value*, void**)                                             \
  X(GetTensorElementType, 60, Status*, const ShapeInfo*, int*)                                     \
  X(GetDimensionsCount, 61, Status*, const ShapeInfo*, size_t*)                                    \
  X(GetDimensions, 62, Status*, const ShapeInfo*, int64_t*, size_t)                                \
  X(GetTensorTypeAndShape, 65, Status*, const Value*, ShapeInfo**)                                 \
  X(CreateCpuMemoryInfo, 69, Status*, int, int, MemoryInfo**)                                      \
  X(AllocatorAlloc, 75, Status*, Allocator*, size_t, void**)                                       \
  X(AllocatorFree, 76, Status*, Allocator*, void*)                                                 \
  X(KernelInfoGetAttribute_float, 85, Status*, const KernelInfo*, const char*, float*)             \
  X(KernelInfoGetAttribute_int64, 86, Status*, const KernelInfo*, const char*, int64_t*)           \
  X(KernelInfoGetAttribute_string, 87, Status*, const KernelInfo*, const char*, char*, size_t*)    \
  X(KernelContext_GetInputCount, 88, Status*, const KernelContext*, size_t*)                       \
  X(KernelContext_GetInput, 90, Status*, const KernelContext*, size_t, const Value**)              \
  X(KernelContext_GetOutput, 91, Status*, KernelContext*, size_t, const int64_t*, size_t, Value**) \
  X(ReleaseStatus, 93, void, Status*)                                                              \
  X(ReleaseTensorTypeAndShapeInfo, 99, void, ShapeInfo*)                                           \
  X(ReleaseAllocator, 132, void, Allocator*)                                                       \
  X(KernelInfo_GetInputCount, 230, Status*, const KernelInfo*, size_t*)                            \
  X(KernelInfoGetConstantInput_tensor, 249, Status*, const KernelInfo*, size_t, int*, const Value**) \
  X(KernelContext_GetAllocator, 253, Status*, const KernelContext*, const MemoryInfo*, Allocator**) \
  X(KernelContext_ParallelFor, 274, Status*, const KernelContext*, void (*)(void*, size_t), size_t, size_t, void*)

// These stay null before kNewerApiVersion.
#define OW_NEWER_ORT_FUNCTIONS(X)                                                                  \
  X(GetTensorElementTypeAndShapeDataReference, 414, Status*, const Value*, int*, const int64_t**, size_t*)
// clang-format on

using Function = void (*)();

struct Api {
#define OW_DECLARE(name, position, Result, ...) Result (*name)(__VA_ARGS__);
  OW_ORT_FUNCTIONS(OW_DECLARE)
  OW_NEWER_ORT_FUNCTIONS(OW_DECLARE)
#undef OW_DECLARE
};

struct ApiBase {
  const Function* (*GetApi)(uint32_t version);
  const char* (*GetVersionString)();
};

struct CustomOp {
  uint32_t version;
  Function CreateKernel;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  int (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  int (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  Function KernelCompute;
  void (*KernelDestroy)(void*);
  int (*GetInputCharacteristic)(const CustomOp*, size_t);
  int (*GetOutputCharacteristic)(const CustomOp*, size_t);
  int (*GetInputMemoryType)(const CustomOp*, size_t);
  int (*GetVariadicInputMinArity)(const CustomOp*);
  int (*GetVariadicInputHomogeneity)(const CustomOp*);
  int (*GetVariadicOutputMinArity)(const CustomOp*);
  int (*GetVariadicOutputHomogeneity)(const CustomOp*);
  Status* (*CreateKernelV2)(const CustomOp*, const void* api, const KernelInfo*, void** kernel);
  Status* (*KernelComputeV2)(void* kernel, KernelContext*);
  Function InferOutputShapeFn;
  int (*GetStartVersion)(const CustomOp*);
  int (*GetEndVersion)(const CustomOp*);
};

}  // namespace ow::ort
