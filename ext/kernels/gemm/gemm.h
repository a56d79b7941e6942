// The pieces of a matrix product: packers, tiles and epilogue. The loops around them are in nodes/.
// The order of a sum depends on the depth of each pass, never on the shape or place of its tile.
#pragma once

#include <cstdint>

#include "kernels/activation/activation.h"
#include "kernels/quantise/quantise.h"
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

// A packs into 32-bit words, each a float32, a pair of bfloat16 or a few codes, as
// [chunk][row][kChunkWords]. A tile then reads one stream at fixed offsets, and packing a row-major
// A needs no shuffle.
inline constexpr int kChunkWords = 16;
using PackRows = void (*)(const Operand& a, int rows, int depth, float* packed);

// B packs into panels of GemmKernels::panel_columns columns, as [depth][column], padded with zeros.
using PackPanels = void (*)(const Operand& b, int64_t columns, int64_t depth, char* panels,
                            int64_t panel_bytes);

// B is repacked, and sums wait for the epilogue, in strips of this many panels.
inline constexpr int kStripPanels = 4;
inline constexpr int kWidestPanel = 32;
inline constexpr int kDotColumns = 4;

// Tiles of up to this many rows read several panels at once.
inline constexpr int kShortTile = 3;

// Where B lies. Dots see it as panels of kDotColumns columns.
struct Walk {
  const char* first;
  int64_t step;  // bytes to the next row of a panel; for dots, to the next column
  int64_t panel_bytes;
};

// What turns a row of A's codes back into its numbers.
struct RowFacts {
  float scale;
  int32_t zero;
  int32_t sum;  // of its codes, each less the zero
};

// The constant weights that one pass reads.
struct PassWeights {
  Operand given;  // with contiguous rows; only for integers
  const char* panels;
  int64_t panel_bytes;
  int64_t columns;
  int depth;
};

inline constexpr int kUnsuited = -1;

// For a method that must know its weights. Only it knows the layout of its findings.
struct Study {
  int least_columns, least_depth;                // that repay its work on A
  int64_t (*bytes)(int64_t columns, int depth);  // of one pass's findings, which start as zeros
  // Returns the fewest rows for which it beats the plain method on these weights, or kUnsuited.
  int (*examine)(const PassWeights& weights, char* findings);

  int (*row_room)(int words);  // for a packed row of A with that many
  // It has one of these: in place of Method::pack_rows, or after it.
  void (*pack_rows)(const Operand& a, int rows, int depth, const char* findings,
                    float* packed) = nullptr;
  void (*revise_rows)(int rows, int depth, const char* findings, float* packed) = nullptr;
};

// Room for some panels of a pass as float32, which the first tile that wants them fills.
inline constexpr int kMostCopiedDepth = 1024;
struct PanelCopy {
  float* words;
  const char* of = nullptr;
};

struct Epilogue;

// Cuts words [first, end) of a kept panel of that depth into pieces.
struct Cut {
  void (*run)(const Cut& cut, int first, int end);
  const char* from;
  char* to;
  int depth;
};

// What a matrix unit's tile does with the vector units, which would be idle otherwise.
struct MatrixWork {
  // With this it activates, narrows and watches its results too, and writes them to
  // Tile::results instead of `out`.
  const Epilogue* finishing;
  bool* overflowed;  // as in Epilogue

  Cut cut;  // of B's next panel
  int first_cut, cuts;

  // A tile that `defers` leaves the results of its last panel here, for the next, which `resumes`.
  bool defers, resumes;
  alignas(64) char pending[5 << 10];
};

// A few rows of packed A times some panels of B.
struct Tile {
  const float* a;
  Walk b;
  Walk ahead;  // prefetched in step with b; for dots, `step` is the advance for each chunk
  int depth;
  int columns;           // whole panels are written all the same
  const float* bias;     // a row to add at the end, or null; not for dots
  const float* earlier;  // sums of the earlier passes to add, or null
  int64_t earlier_stride;
  float* out;
  int64_t out_stride;

  // Prefetched meanwhile, unless they are null. Their step is from row to row.
  Walk results{}, residual{};
  bool adds_residual = false;  // after the bias; it is then float32

  // With these, a tile of integers does a plain Dequantising itself.
  const RowFacts* rows = nullptr;
  const int32_t* column_sums = nullptr;
  const float* scales = nullptr;  // null for a result of integers
  bool rows_alike = false;

  // For a method with a Study.
  const char* findings = nullptr;
  int64_t first_column = 0;

  PanelCopy* copy = nullptr;

  // Otherwise a tall tile's `ahead` stops at the second-level cache, and leaves the first to A.
  bool fetches_near = false;

  // Where `ahead` runs this far before the tile along several panels, only the last one leads into
  // a panel that is yet to come. The others' first bytes are then prefetched apart.
  int head_bytes = 0;

  // Unless it is 0, every other prefetch goes this much further, to a second stream. Each stream
  // then covers half as much.
  int64_t second_stream = 0;

  // A lone row of integers then reads panel after panel, and leaves prefetching to the hardware.
  bool one_stream = false;

  // Four rows then read two packed float32 panels at once, which `ahead` runs along. AVX2 only.
  bool by_turns = false;

  MatrixWork* matrix = nullptr;  // for the tiles of a matrix unit
};

// Its tiles may run only between these two calls on their thread.
struct MatrixUnit {
  void (*claim)();
  void (*release)();
};

inline constexpr int kMostTileRows = 32;

struct Tiles {
  int most_rows;
  void (*of_rows[kMostTileRows])(const Tile&);  // from one row up
  const MatrixUnit* unit = nullptr;
  bool has_second_stream = false;  // if they are taller than kShortTile
  bool copies = false;             // a panel, and so takes one at a time
  int band_rows = 0;               // unless 0, they work through their rows this many at a time
  void (*of_any_height)(const Tile&, int rows) = nullptr;  // in place of `of_rows`
};

struct PanelFormat {
  DType dtype;
  int depth_per_row;  // as many as a word of A holds
  PackPanels pack;
  const Tiles* tiles;
  // These also leave what they read in Tile::copy, in the method's `transient` format, whose tiles
  // are faster. They are more than half as tall as any. May be null.
  const Tiles* widening = nullptr;
};

inline constexpr int kMostRepackDepth = 256, kMostPiecesDepth = 512, kMostCodeWords = 1024;

// The largest block, in elements.
struct Blocking {
  int panel_depth;   // of a pass over a B that is packed already, or is read as dots
  int repack_depth;  // of a pass that packs B as it goes
  int most_rows;
};

// One way to multiply an A by a B.
struct Method {
  DType a;
  DType b;
  Features needs;
  bool rounds;  // an operand, to a narrower type
  DType named;  // the type in its usage name
  DType accumulator;
  Blocking blocking;
  int depth_per_word;
  PackRows pack_rows;
  PanelFormat kept;       // for a constant B, packed once
  PanelFormat transient;  // for a B packed on each call
  const Tiles* in_place;  // read a B whose rows are contiguous; may be null
  const Tiles* dots;      // read a B whose columns are contiguous, a vector of partial sums each

  // With several, each word of an operand becomes that many. `cut` does that to a `kept` panel.
  int pieces = 1;
  decltype(Cut::run) cut = nullptr;

  const Study* study = nullptr;
  int depth_step = 1;        // to which its kept panels are padded
  bool keeps_codes = false;  // pack_rows only moves them
};

struct MethodTable {
  const Method* rows;  // best first
  int count;
};

// For integer sums. They become (A - its zero) * (B - its zero), and then, unless the result is
// int32, floats times both scales. Each array is padded to whole panels.
struct Dequantising {
  const RowFacts* rows;  // null for a product of floats
  const float* scales;
  const int32_t* zeros;  // null if they are all 0
  const int32_t* sums;   // of each column's codes
  Extremes* extremes;    // of y, to be brought up to date; may be null
  bool rows_alike;       // in their scale and zero
};

// y = activation(alpha * sums + beta * c) + residual, rounded once.
struct Epilogue {
  DType dtype;   // of c and the residual
  DType result;  // the same, or bfloat16 beside float32
  Activation activation;
  float slope;
  float alpha;
  float beta;
  const void* c;  // may be null
  int64_t c_row_stride;
  int64_t c_column_stride;  // 0 or 1
  const void* residual;     // may be null; laid out as y is
  void* y;
  int64_t y_stride;
  bool gated = false;  // the residual multiplies instead
  Dequantising integers{};
  bool* overflowed = nullptr;  // set by a method of pieces if a sum is not finite: y is then void
};

using Finish = void (*)(const Epilogue& epilogue, float* sums, int64_t stride, int rows,
                        int columns);

struct GemmKernels {
  int panel_columns;
  int64_t cache_bytes;  // the L2 that a core with this ISA usually has
  struct {
    Finish f32, f16, bf16, f32_to_bf16, integers;
    Finish biased;  // for float32 sums that the tiles have scaled, and added c to
  } finish;
  MethodTable methods;
  const Method* integers;
  // Faster, for weights of which each pair along the depth sums to at most 128 either way. Or null.
  const Method* small_integers;
  bool (*has_small_pairs)(const Operand& b, int64_t columns, int64_t depth);
  // Faster still on most data, once it has studied the weights. Or null.
  const Method* integers_in_runs;
};

OW_DECLARE_KERNELS(GemmKernels, gemm_kernels)

// The integer product on each ISA's 8-bit dot product. The rest is that ISA's.
namespace avx_vnni {
extern const Method integers;
}
namespace avx512_vnni {
extern const Method integers, crossed_integers;
}
namespace neon_dot {
extern const Method integers;
}

// For CPUs with spare adders: see crossed.h.
namespace avx2 {
extern const MethodTable crossed_methods;
}
namespace avx512 {
extern const MethodTable crossed_methods;
}

// The rest of these is avx512's.
namespace avx512_bf16 {
// They round A and B to bfloat16 and multiply pairs of them, on vectors and on AMX.
extern const MethodTable paired_methods, matrix_methods;
// On AMX too: float32 cut into pieces, and integers.
extern const MethodTable piece_methods;
extern const Method matrix_integers;
}  // namespace avx512_bf16

}  // namespace ow::gemm
