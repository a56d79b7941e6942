#pragma once

#include <cstddef>
#include <cstdint>

namespace ow {

// The numbers are ONNX's.
enum class DType : int32_t { undefined = 0, f32 = 1, i64 = 7, f16 = 10, f64 = 11, bf16 = 16 };
inline constexpr DType kDTypes[] = {DType::f32, DType::f64, DType::f16, DType::bf16, DType::i64};

// Storage only: arithmetic happens in float32.
struct Float16 {
  uint16_t bits;
};
struct BFloat16 {
  uint16_t bits;
};

size_t size_of(DType dtype);
const char* short_name(DType dtype);  // "f32"
const char* long_name(DType dtype);   // "float32"

}  // namespace ow
