// The pieces of a matrix product: packers, tiles and the epilogue. nodes/ has the loops around
// them.
//
// A tile adds one product after another to each of its sums, and can resume from sums that it left,
// so no block or tile size changes a bit of the result.
#pragma once

#include <cstdint>

#include "runtime/dispatch.h"
#include "runtime/dtype.h"

namespace ow::gemm {

// A as rows, or B as columns: lines that run along the summed dimension. One stride is 1.
struct Operand {
  const void* data;
  DType dtype;
  int64_t line_stride;
  int64_t depth_stride;
};

// A packs into 32-bit slots, each a float32 or a pair of bfloat16, as [chunk][row][kChunkSlots].
// A tile then reads one stream at fixed offsets, and packing a row-major A needs no shuffle.
inline constexpr int kChunkSlots = 16;
using PackRows = void (*)(const Operand& a, int rows, int depth, float* packed);

// B packs into panels of GemmKernels::panel_columns columns, as [depth][column], padded with zeros.
using PackPanels = void (*)(const Operand& b, int64_t columns, int64_t depth, char* panels,
                            int64_t panel_bytes);

// Sums wait for the epilogue in a row-major strip of this many panels.
inline constexpr int kStripPanels = 4;
inline constexpr int kDotColumns = 4;

struct Tile {
  const float* a;
  const char* b;
  int64_t b_step;       // bytes to the next row of a panel; for dots, to the next column
  int64_t panel_bytes;  // to the next panel
  const char* ahead;    // is prefetched as b is read,
  int64_t ahead_step;   // moving on by this much for each row of a panel, or each chunk of dots
  int depth;
  int columns;         // dots only
  const float* start;  // sums in a strip, or null for zero
  const float* bias;   // a row to add at the end, or null; not for dots
  float* out;
  int64_t out_stride;
};

struct TileKernel {
  void (*one)(const Tile&);
  void (*several)(const Tile&);  // few rows need several panels to keep the multipliers busy
  int panels;
};

struct Tiles {
  int most_rows;
  TileKernel of_rows[14];  // from one row up
};

struct PanelFormat {
  int element_bytes;
  int depth_per_row;  // 2 where a row of the panel holds pairs of bfloat16
  PackPanels pack;
  const Tiles* tiles;
};

// How to multiply by a B of one type.
struct Method {
  int depth_per_slot;
  PackRows pack_rows;
  PanelFormat kept;       // for a constant B, packed once
  PanelFormat transient;  // for a B packed on each call
  const Tiles* in_place;  // read a B whose rows are contiguous; may be null
  const Tiles* dots;      // read a B whose columns are contiguous, a vector of partial sums each
};

// y = activation(alpha * sums + beta * c), rounded once to the type that c and y share.
struct Epilogue {
  DType dtype;
  bool gelu;
  float alpha;
  float beta;
  const void* c;  // may be null
  int64_t c_row_stride;
  int64_t c_column_stride;  // 0 or 1
  void* y;
  int64_t y_stride;
};

struct GemmKernels {
  int panel_columns;
  void (*finish)(const Epilogue& epilogue, const float* strip, int rows, int columns);
  Method f32, f16, bf16;
};

OW_DECLARE_KERNELS(GemmKernels, gemm_kernels)

// These round A and B to bfloat16 and multiply pairs of them. The rest is avx512's.
namespace avx512_bf16 {
extern const Method paired_f32;
extern const Method paired_bf16;
}  // namespace avx512_bf16

}  // namespace ow::gemm
