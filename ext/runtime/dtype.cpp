#include "runtime/dtype.h"

namespace ow {
namespace {

struct Facts {
  size_t size;
  const char* short_name;
  const char* long_name;
};

constexpr Facts facts(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return {4, "f32", "float32"};
    case DType::f64:
      return {8, "f64", "float64"};
    case DType::f16:
      return {2, "f16", "float16"};
    case DType::bf16:
      return {2, "bf16", "bfloat16"};
    case DType::i64:
      return {8, "i64", "int64"};
    default:
      return {0, "?", "an unsupported type"};
  }
}

}  // namespace

size_t size_of(DType dtype) { return facts(dtype).size; }
const char* short_name(DType dtype) { return facts(dtype).short_name; }
const char* long_name(DType dtype) { return facts(dtype).long_name; }

}  // namespace ow
