// Copies A and B, in either layout, into the order in which tiles read them.
#pragma once

#include "kernels/gemm/words.h"

namespace ow::gemm::OW_ISA {

template <class Form, class Stored>
void pack_rows(const Operand& a, int rows, int depth, float* packed) {
  constexpr int kVectorDepth = kLanes * Form::kDepth;
  const Stored* source = static_cast<const Stored*>(a.data);
  const int64_t line_stride = a.line_stride, depth_stride = a.depth_stride;
  if (depth_stride == 1) {
    constexpr int kChunkDepth = kChunkWords * Form::kDepth;
    const int chunks = depth / kChunkDepth;
    const int64_t ahead = rows_ahead(depth * sizeof(Stored), line_stride * sizeof(Stored));
    // Row by row, since A comes from far away and the packed tile fits the first-level cache.
    for (int row = 0; row < rows; ++row) {
      const Stored* p = source + row * line_stride;
      float* out = packed + row * kChunkWords;
      for (int i = 0; i < chunks; ++i, p += kChunkDepth, out += rows * kChunkWords) {
        read_ahead<kChunkDepth * sizeof(Stored)>(p, ahead);
        OW_UNROLLED
        for (int v = 0; v < kChunkWords / kLanes; ++v) {
          Form::along(p + v * kVectorDepth, kVectorDepth).store(out + v * kLanes);
        }
      }
    }
    int k = chunks * kChunkDepth;
    packed += chunks * rows * kChunkWords;
    for (; k < depth; k += kVectorDepth, packed += kLanes) {
      for (int row = 0; row < rows; ++row) {
        Form::along(source + row * line_stride + k, depth - k).store(packed + row * kChunkWords);
      }
    }
    return;
  }
  for (int k = 0; k < depth; k += kVectorDepth) {
    float* out = packed + word_offset(k / Form::kDepth, rows);
    for (int row = 0; row < rows; row += kLanes) {
      Words block[kLanes];
      for (int i = 0, at = k; i < kLanes; ++i, at += Form::kDepth) {
        block[i] = at < depth ? Form::across(source + at * depth_stride + row, depth_stride,
                                             rows - row, depth - at)
                              : Words::zero();
      }
      transpose(block);
      for (int i = 0; i < at_most(rows - row, kLanes); ++i) {
        block[i].store(out + (row + i) * kChunkWords);
      }
    }
  }
}

template <class Form, class Stored, class Packed>
void pack_contiguous_rows(const Operand& b, int64_t columns, int64_t depth, char* panels,
                          int64_t panel_bytes) {
  const int64_t stride = b.depth_stride;
  for (int64_t k = 0; k < depth; k += Form::kDepth) {
    const Stored* row = static_cast<const Stored*>(b.data) + k * stride;
    const int left = at_most(depth - k, Form::kDepth);
    char* out = panels + k / Form::kDepth * kPanelColumns * sizeof(Packed);
    int64_t column = 0;
    for (; column + kPanelColumns <= columns; column += kPanelColumns, out += panel_bytes) {
      OW_UNROLLED
      for (int at = 0; at < kPanelColumns; at += kLanes) {
        store_narrow(reinterpret_cast<Packed*>(out) + at,
                     Form::across(row + column + at, stride, kLanes, left));
      }
    }
    if (column == columns) continue;
    for (int at = 0; at < kPanelColumns; at += kLanes) {
      const int lines = columns - column - at;
      store_narrow(
          reinterpret_cast<Packed*>(out) + at,
          lines > 0 ? Form::across(row + column + at, stride, lines, left) : Words::zero());
    }
  }
}

template <class Form, class Stored, class Packed>
void pack_contiguous_columns(const Operand& b, int64_t columns, int64_t depth, char* panels,
                             int64_t panel_bytes) {
  constexpr int kVectorDepth = kLanes * Form::kDepth;
  const int64_t stride = b.line_stride;
  const int64_t padded = (columns + kPanelColumns - 1) / kPanelColumns * kPanelColumns;
  for (int64_t column = 0; column < padded; column += kLanes) {
    const int lines = at_most(columns - column, kLanes);
    const Stored* first = static_cast<const Stored*>(b.data) + (lines > 0 ? column * stride : 0);
    Packed* out = reinterpret_cast<Packed*>(panels + column / kPanelColumns * panel_bytes) +
                  column % kPanelColumns;
    if (lines <= 0) {
      for (int64_t k = 0; k < depth; k += Form::kDepth, out += kPanelColumns)
        store_narrow(out, Words::zero());
      continue;
    }
    int64_t k = 0;
    for (; lines == kLanes && k + kVectorDepth <= depth; k += kVectorDepth) {
      Words block[kLanes];
      OW_UNROLLED
      for (int i = 0; i < kLanes; ++i) block[i] = Form::along(first + i * stride + k, kVectorDepth);
      transpose(block);
      OW_UNROLLED
      for (int i = 0; i < kLanes; ++i, out += kPanelColumns) store_narrow(out, block[i]);
    }
    for (; k < depth; k += kVectorDepth) {
      const int left = at_most(depth - k, kVectorDepth);
      Words block[kLanes];
      OW_NOT_UNROLLED
      for (int i = 0; i < kLanes; ++i) {
        block[i] = i < lines ? Form::along(first + i * stride + k, left) : Words::zero();
      }
      transpose(block);
      for (int i = 0; i * Form::kDepth < left; ++i, out += kPanelColumns)
        store_narrow(out, block[i]);
    }
  }
}

template <class Form, class Stored, class Packed = float>
void pack_panels(const Operand& b, int64_t columns, int64_t depth, char* panels,
                 int64_t panel_bytes) {
  if (b.line_stride == 1) {
    pack_contiguous_rows<Form, Stored, Packed>(b, columns, depth, panels, panel_bytes);
  } else {
    pack_contiguous_columns<Form, Stored, Packed>(b, columns, depth, panels, panel_bytes);
  }
}

}  // namespace ow::gemm::OW_ISA
