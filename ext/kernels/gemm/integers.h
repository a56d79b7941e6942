// The row of the table for uint8 codes times int8 weights, in whichever form the target has.
#pragma once

#include <type_traits>

#include "kernels/gemm/tiles.h"
#include "simd/codes.h"

namespace ow::gemm::OW_ISA {

template <class SlotForm>
struct CodePanel {
  using Form = SlotForm;
  static constexpr bool kIntegers = true;
  static constexpr int kParts = 1;
  static constexpr int kRowBytes = kPanelColumns * Form::kDepth;

  OW_INLINE static Words load(const char* row, int vector, int) {
    return Form::load(reinterpret_cast<const int8_t*>(row) + vector * kLanes * Form::kDepth);
  }
};

// Signed codes are 128 less than they came.
template <class Form>
inline constexpr bool kSignedCodes = std::is_same_v<typename Form::Stored, int8_t>;

// Reads whole chunks, for which each row of A must have room.
template <class Form>
void pack_codes(const Operand& a, int rows, int depth, float* packed) {
  constexpr int kChunk = kChunkWords * Form::kDepth;
  const uint8_t* __restrict codes = static_cast<const uint8_t*>(a.data);
  const int64_t stride = a.line_stride;
  for (int row = 0; row < rows; ++row, codes += stride) {
    float* out = packed + row * kChunkWords;
    for (int at = 0; at < depth; at += kChunk, out += rows * kChunkWords) {
      read_ahead(codes + at);
      typename Form::Stored chunk[kChunk];
      for (int i = 0; i < kChunk; ++i) chunk[i] = codes[at + i] - 128 * kSignedCodes<Form>;
      __builtin_memcpy(out, chunk, sizeof chunk);
    }
  }
}

// From a B with contiguous rows. Each weight is stored kAdded greater.
template <class Form, int kAdded = 0>
void pack_weights(const Operand& b, int64_t columns, int64_t depth, char* panels,
                  int64_t panel_bytes) {
  constexpr int kDepth = Form::kDepth;
  for (int64_t first = 0; first < columns; first += kPanelColumns, panels += panel_bytes) {
    const int count = at_most(columns - first, kPanelColumns);
    __builtin_memset(panels, kAdded, panel_bytes);
    for (int64_t k = 0; k < depth; ++k) {
      const char* row = static_cast<const char*>(b.data) + k * b.depth_stride + first;
      char* out = panels + k / kDepth * CodePanel<Form>::kRowBytes + k % kDepth;
      for (int i = 0; i < count; ++i) out[i * kDepth] = row[i] + kAdded;
    }
  }
}

template <class Form>
constexpr Method integer_method(Features needs,
                                const Tiles* tiles = &kPanelTiles<CodePanel<Form>>) {
  const PanelFormat format{DType::i8, Form::kDepth, pack_weights<Form>, tiles};
  return {.a = kSignedCodes<Form> ? DType::i8 : DType::u8,
          .b = DType::i8,
          .needs = needs,
          .rounds = false,
          .named = DType::i8,
          .accumulator = DType::i32,
          .blocking = {.panel_depth = kMostCodeWords * Form::kDepth,
                       .repack_depth = 0,
                       .most_rows = 384},
          .depth_per_word = Form::kDepth,
          .pack_rows = pack_codes<Form>,
          .kept = format,
          .transient = format,
          .in_place = nullptr,
          .dots = nullptr,
          .keeps_codes = std::is_same_v<typename Form::Stored, uint8_t>};
}

}  // namespace ow::gemm::OW_ISA
