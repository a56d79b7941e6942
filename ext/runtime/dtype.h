#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ow {

// The numbers are ONNX's.
enum class DType : int32_t {
  undefined = 0,
  f32 = 1,
  u8 = 2,
  i8 = 3,
  i32 = 6,
  i64 = 7,
  boolean = 9,
  f16 = 10,
  f64 = 11,
  bf16 = 16
};
inline constexpr int kDTypeNumbers = static_cast<int>(DType::bf16) + 1;
// bfloat16 is last, since NumPy must import a package to know it.
inline constexpr DType kDTypes[] = {DType::f32, DType::f64, DType::f16,     DType::i64, DType::i32,
                                    DType::i8,  DType::u8,  DType::boolean, DType::bf16};

// Storage only: arithmetic happens in float32.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

template <class T>
inline constexpr DType kDTypeOf = DType::undefined;
template <>
inline constexpr DType kDTypeOf<float> = DType::f32;
template <>
inline constexpr DType kDTypeOf<Float16> = DType::f16;
template <>
inline constexpr DType kDTypeOf<BFloat16> = DType::bf16;

constexpr int64_t size_of(DType dtype) {
  switch (dtype) {
    case DType::u8:
    case DType::i8:
    case DType::boolean:
      return 1;
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::f32:
    case DType::i32:
      return 4;
    case DType::f64:
    case DType::i64:
      return 8;
    case DType::undefined:
      break;
  }
  return 0;
}

const char* short_name(DType dtype);            // "f32"
const char* long_name(DType dtype);             // "float32"
DType dtype_named(std::string_view long_name);  // throws TypeError

}  // namespace ow
