// The loops around the tiles: computes any rectangle of a product in the caller's scratch.
// The route and the depth of a block follow from the whole shape, so no cut changes a bit.
#pragma once

#include "kernels/gemm/gemm.h"
#include "runtime/range.h"

namespace ow::gemm {

// All of a B, packed in a Method's `kept` format.
struct Panels {
  const char* data = nullptr;
  int64_t panel_bytes = 0;
  bool followed = false;           // by other weights, which are likely the next to be read
  const char* findings = nullptr;  // for a method with a Study
  int64_t findings_bytes = 0;      // of each pass
};

// Turns a few rows of a float32 A into codes, just before a tile needs them.
class LateCoder {
 public:
  // Also fills in those rows' facts, for the epilogue.
  virtual Operand code(Range rows, uint8_t* room) const = 0;
  // The same, straight into the order in which a tile reads them.
  virtual void code_packed(Range rows, float* packed) const = 0;

 protected:
  ~LateCoder() = default;
};

// [rows, depth] times [depth, columns].
struct Product {
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Operand a;
  Operand b;  // has no data where there are panels
  Panels panels;
  Epilogue epilogue;
  const LateCoder* coder = nullptr;  // only where packs_rows_once()
};

int64_t panel_bytes(const GemmKernels& kernels, const PanelFormat& format, int64_t depth);

// Of each pass over a B that is packed already.
int64_t pass_depth(const Method& method, int64_t depth);

// The operand from that line and depth onward.
inline Operand from(const Operand& all, int64_t line, int64_t k) {
  const int64_t offset = (line * all.line_stride + k * all.depth_stride) * size_of(all.dtype);
  return {static_cast<const char*>(all.data) + offset, all.dtype, all.line_stride,
          all.depth_stride};
}

// Makes the result and the residual start that many elements later.
inline void skip_results(Epilogue& epilogue, int64_t elements) {
  const int64_t bytes = elements * size_of(epilogue.dtype);
  epilogue.y = static_cast<char*>(epilogue.y) + elements * size_of(epilogue.result);
  if (epilogue.residual) epilogue.residual = static_cast<const char*>(epilogue.residual) + bytes;
}

// Whether they are among so many weights that they leave the core's caches before their next turn.
bool are_cold(const Panels& panels);

// Whether B is so narrow that a panel would be mostly padding, whatever the number of rows.
bool suits_dots(int64_t columns, int64_t depth);

// Whether each row and column is used often enough to pay for cutting it into pieces.
bool suits_pieces(const Product& product);

enum class Route {
  panels,    // B is packed already
  pieces,    // and is cut into pieces strip by strip
  repack,    // B is packed strip by strip
  in_place,  // few rows, and B is read where it lies
  dots,      // the same, for a B with contiguous columns
};

class Blocks {
 public:
  // Serves every product with the shape and strides of this one.
  Blocks(const GemmKernels& kernels, const Method& method, const Product& product);

  int64_t row_step() const { return tiles_->band_rows ? tiles_->band_rows : tiles_->most_rows; }
  int64_t column_step() const { return column_step_; }
  bool has_one_pass() const { return one_pass_; }

  // The limits of one rectangle.
  int64_t most_rows() const;
  int64_t most_columns(int64_t rows) const;

  // The rectangle must start at a multiple of column_step(). The scratch has kScratchBytes.
  void compute(const Product& product, Range rows, Range columns, char* scratch) const;

 private:
  struct Pass;
  struct Source;

  bool repacks() const { return route_ == Route::repack || route_ == Route::pieces; }
  bool adds_bias(const Epilogue& epilogue) const;
  bool writes_y(const Epilogue& epilogue) const;
  const char* findings(const Pass& pass) const;
  Walk walk_over_rows(const Pass& pass, const Source& source, const Tile& tile) const;
  const char* pack_rows(const Pass& pass, int64_t row, int height) const;
  void sweep(const Pass& pass) const;
  Source source(const Pass& pass) const;
  Source repacked(const Pass& pass, Range columns) const;
  Source in_pieces(const Pass& pass, Range columns) const;
  bool widens(const Pass& pass) const;
  void widen(Tile& tile, int height) const;
  int words_of(const Cut& cut) const;
  bool streams() const;
  bool takes_turns(const Pass& pass) const;
  int64_t lone_distance(const Pass& pass) const;
  void multiply(const Pass& pass, const Source& source, Range columns) const;

  const GemmKernels& kernels_;
  const Method& method_;
  Finish finish_;
  Route route_;
  const Tiles* tiles_;
  bool fetches_near_;
  int64_t strip_;  // columns
  int64_t column_step_;
  int64_t depth_;      // of one pass
  int64_t row_words_;  // of packed A
  int64_t row_room_;   // words
  bool one_pass_;
};

}  // namespace ow::gemm
