#include "runtime/dtype.h"

#include <string>

#include "runtime/errors.h"

namespace ow {
namespace {

struct Names {
  DType dtype;
  const char* short_name;
  const char* long_name;
};

constexpr Names kNames[] = {
    {DType::f32, "f32", "float32"},   {DType::f64, "f64", "float64"},
    {DType::f16, "f16", "float16"},   {DType::bf16, "bf16", "bfloat16"},
    {DType::i64, "i64", "int64"},     {DType::i32, "i32", "int32"},
    {DType::i8, "i8", "int8"},        {DType::u8, "u8", "uint8"},
    {DType::boolean, "bool", "bool"},
};

Names names_of(DType dtype) {
  for (const Names& names : kNames) {
    if (names.dtype == dtype) return names;
  }
  return {dtype, "?", "an unsupported type"};
}

}  // namespace

const char* short_name(DType dtype) { return names_of(dtype).short_name; }
const char* long_name(DType dtype) { return names_of(dtype).long_name; }

DType dtype_named(std::string_view long_name) {
  for (const Names& names : kNames) {
    if (long_name == names.long_name) return names.dtype;
  }
  throw TypeError("no kernel takes " + std::string(long_name));
}

}  // namespace ow
