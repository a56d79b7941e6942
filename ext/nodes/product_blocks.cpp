#include "nodes/product_blocks.h"

#include <algorithm>

#include "runtime/parallel.h"

namespace ow::gemm {
namespace {

// The worker's scratch holds packed A, one packed strip of B, and sums.
constexpr int64_t kRowsBytes = 384 << 10;
constexpr int64_t kStripBytes = 128 << 10;
constexpr int64_t kSumsBytes = kScratchBytes - kRowsBytes - kStripBytes;

constexpr int64_t kLine = 64;

int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

int64_t element_bytes(DType dtype) { return dtype == DType::f32 ? 4 : 2; }

Route choose_route(const Method& method, const Product& product) {
  if (product.panels.data) return Route::panels;
  if (product.b.depth_stride == 1 &&
      ((product.depth >= 64 && product.rows <= 48) || suits_dots(product.columns, product.depth))) {
    return Route::dots;
  }
  if (method.in_place && product.b.line_stride == 1 && product.rows <= 18) return Route::in_place;
  return Route::repack;
}

int64_t deepest_pass(Route route, const Method& method, const Product& product) {
  switch (route) {
    case Route::panels:
      return 512 * method.depth_per_slot;
    case Route::dots:
      return 1024 * method.depth_per_slot;
    case Route::in_place:
      // Each row of B is a stream of its own, unless rows are so short that they make one.
      return product.columns <= 128 ? 256 : 16;
    default:
      return 256;
  }
}

Epilogue from(Epilogue epilogue, int64_t row, int64_t column) {
  const int64_t size = element_bytes(epilogue.dtype);
  epilogue.y = static_cast<char*>(epilogue.y) + (row * epilogue.y_stride + column) * size;
  if (epilogue.c) {
    epilogue.c = static_cast<const char*>(epilogue.c) +
                 (row * epilogue.c_row_stride + column * epilogue.c_column_stride) * size;
  }
  return epilogue;
}

// Whether a tile can do all of the epilogue by itself.
bool is_plain(const Epilogue& e) {
  return e.dtype == DType::f32 && !e.gelu && e.alpha == 1 &&
         (!e.c || (e.beta == 1 && e.c_row_stride == 0 && e.c_column_stride == 1));
}

}  // namespace

int64_t panel_bytes(const GemmKernels& kernels, const PanelFormat& format, int64_t depth) {
  return round_up(depth, format.depth_per_row) * kernels.panel_columns * format.element_bytes;
}

bool suits_dots(int64_t columns, int64_t depth) {
  return columns <= 2 * kDotColumns && depth >= 64;
}

Operand from(Operand operand, int64_t line, int64_t k) {
  const int64_t offset = line * operand.line_stride + k * operand.depth_stride;
  operand.data = static_cast<const char*>(operand.data) + offset * element_bytes(operand.dtype);
  return operand;
}

// One block of depth over one rectangle, whose rows are cut into tiles of nearly equal height.
struct Blocks::Pass {
  const Product& product;
  Range rows;
  Range columns;
  Range depth;
  int tiles;
  int height;  // of the shortest tile
  int taller;  // how many tiles have one row more
  int64_t row_slots;
  float* packed_rows;
  char* packed_strip;

  int height_of(int tile) const { return height + (tile < taller); }
  bool last() const { return depth.end() == product.depth; }
};

// A strip of B as tiles read it.
struct Blocks::Source {
  const Tiles* tiles;
  const char* data;
  int64_t step;
  int64_t panel_bytes;
  const char* next;  // the strip that follows
};

Blocks::Blocks(const GemmKernels& kernels, const Method& method, const Product& product)
    : kernels_(kernels),
      method_(method),
      route_(choose_route(method, product)),
      tiles_(route_ == Route::dots ? method.dots : method.kept.tiles),
      strip_(kStripPanels * kernels.panel_columns) {
  const int64_t passes =
      std::max<int64_t>(1, divide_up(product.depth, deepest_pass(route_, method, product)));
  depth_ = round_up(std::max<int64_t>(1, divide_up(product.depth, passes)),
                    route_ == Route::in_place ? 4 : kChunkSlots * method.depth_per_slot);
  one_pass_ = passes == 1;
}

int64_t Blocks::most_rows() const {
  // Packed A should stay in the L2 cache, but each block of rows repacks B anew.
  const int64_t bytes = route_ == Route::repack ? kRowsBytes : 192 << 10;
  const int64_t slots = round_up(depth_ / method_.depth_per_slot, kChunkSlots);
  const int64_t rows = std::min<int64_t>(bytes / (4 * slots), route_ == Route::repack ? 384 : 128);
  return rows / row_step() * row_step();
}

int64_t Blocks::most_columns(int64_t rows) const {
  return (one_pass_ ? int64_t{1} << 40 : kSumsBytes / (4 * rows)) / strip_ * strip_;
}

void Blocks::compute(const Product& product, Range rows, Range columns) const {
  char* scratch = static_cast<char*>(worker_scratch());
  float* sums = reinterpret_cast<float*>(scratch + kRowsBytes + kStripBytes);
  const int tiles = divide_up(rows.count, row_step());
  Pass pass{product,
            rows,
            columns,
            {},
            tiles,
            static_cast<int>(rows.count / tiles),
            static_cast<int>(rows.count % tiles),
            round_up(depth_ / method_.depth_per_slot, kChunkSlots),
            reinterpret_cast<float*>(scratch),
            scratch + kRowsBytes};
  do {
    pass.depth = {pass.depth.end(), std::min(depth_, product.depth - pass.depth.end())};
    pack_rows(pass);
    for (int64_t at = 0; at < columns.count; at += strip_) {
      multiply(pass, {columns.first + at, std::min(strip_, columns.count - at)},
               one_pass_ ? sums : sums + at * rows.count);
    }
  } while (!pass.last());
}

void Blocks::pack_rows(const Pass& pass) const {
  for (int tile = 0, row = 0; tile < pass.tiles; row += pass.height_of(tile++)) {
    method_.pack_rows(from(pass.product.a, pass.rows.first + row, pass.depth.first),
                      pass.height_of(tile), pass.depth.count,
                      pass.packed_rows + row * pass.row_slots);
  }
}

Blocks::Source Blocks::source(const Pass& pass, Range columns) const {
  const Product& product = pass.product;
  const int64_t width = kernels_.panel_columns;
  const bool wraps = columns.end() == pass.columns.end() && !pass.last();
  const auto strip = [&](const Tiles* tiles, int64_t step, int64_t panel_bytes,
                         const auto& locate) {
    return Source{tiles, locate(columns.first, pass.depth.first), step, panel_bytes,
                  wraps ? locate(pass.columns.first, pass.depth.end())
                        : locate(columns.end(), pass.depth.first)};
  };
  const auto in_b = [&](int64_t column, int64_t k) {
    return static_cast<const char*>(from(product.b, column, k).data);
  };
  const int64_t size = element_bytes(product.b.dtype);
  if (route_ == Route::panels) {
    const PanelFormat& format = method_.kept;
    const Panels& panels = product.panels;
    return strip(format.tiles, width * format.element_bytes * format.depth_per_row,
                 panels.panel_bytes, [&](int64_t column, int64_t k) {
                   return panels.data + column / width * panels.panel_bytes +
                          k * width * format.element_bytes;
                 });
  }
  if (route_ == Route::dots) {
    const int64_t step = product.b.line_stride * size;
    return strip(method_.dots, step, kDotColumns * step, in_b);
  }
  if (route_ == Route::in_place && columns.count % width == 0) {
    return strip(method_.in_place, product.b.depth_stride * size, width * size, in_b);
  }
  const PanelFormat& format = method_.transient;
  const int64_t bytes = panel_bytes(kernels_, format, pass.depth.count);
  format.pack(from(product.b, columns.first, pass.depth.first), columns.count, pass.depth.count,
              pass.packed_strip, bytes);
  return {format.tiles, pass.packed_strip, width * format.element_bytes * format.depth_per_row,
          bytes, pass.packed_strip};
}

void Blocks::multiply(const Pass& pass, Range columns, float* sums) const {
  const Source b = source(pass, columns);
  const bool dots = route_ == Route::dots;
  const int width = dots ? kDotColumns : kernels_.panel_columns;
  const int panels = divide_up(columns.count, width);
  const bool last = pass.last();
  const Epilogue epilogue = from(pass.product.epilogue, pass.rows.first, columns.first);
  const bool to_y = last && !dots && panels * width == columns.count && is_plain(epilogue);
  const int64_t y_size = element_bytes(epilogue.dtype);
  const int group = b.tiles->of_rows[pass.height - 1].panels;

  // The tiles that share a panel each prefetch their part of the next one.
  const int64_t step_bytes =
      dots ? kChunkSlots * method_.depth_per_slot * element_bytes(pass.product.b.dtype) : b.step;
  const int64_t steps = dots ? pass.depth.count / (kChunkSlots * method_.depth_per_slot)
                        : route_ == Route::panels ? pass.depth.count / method_.kept.depth_per_row
                                                  : pass.depth.count;
  const bool linear = route_ == Route::panels || dots;
  const int64_t ahead_step = linear ? divide_up(step_bytes, pass.tiles) : step_bytes;
  const int64_t ahead_share = linear ? ahead_step * steps : 0;

  Tile tile;
  tile.b_step = b.step;
  tile.panel_bytes = b.panel_bytes;
  tile.ahead_step = ahead_step;
  tile.depth = pass.depth.count;
  tile.out_stride = to_y ? epilogue.y_stride : strip_;
  for (int panel = 0, taken; panel < panels; panel += taken) {
    taken = panel + group <= panels ? group : 1;
    const int column = panel * width;
    const char* following =
        panel + taken < panels ? b.data + (panel + taken) * b.panel_bytes : b.next;
    if (route_ == Route::in_place) following = b.data + panel * b.panel_bytes + 256;
    if (linear && pass.tiles == 1 && 0) following = b.data + panel * b.panel_bytes + 0;
    tile.columns = columns.count - column;
    tile.bias = to_y && epilogue.c ? static_cast<const float*>(epilogue.c) + column : nullptr;
    for (int t = 0, row = 0; t < pass.tiles; row += pass.height_of(t++)) {
      const int height = pass.height_of(t);
      char* y = static_cast<char*>(epilogue.y) + (row * epilogue.y_stride + column) * y_size;
      if (last && 1) {
        for (int r = 0; r < height; ++r) {
          for (int64_t at = 0; at < taken * width * y_size; at += kLine)
            __builtin_prefetch(y + r * epilogue.y_stride * y_size + at, 1);
        }
      }
      const TileKernel& kernel = b.tiles->of_rows[height - 1];
      tile.a = pass.packed_rows + row * pass.row_slots;
      const int stride = kernel.panels <= taken ? kernel.panels : 1;
      for (int p = 0; p < taken; p += stride) {
        float* own = sums + row * strip_ + column + p * width;
        tile.b = b.data + (panel + p) * b.panel_bytes;
        tile.ahead = following + p * b.panel_bytes + t * ahead_share;
        tile.start = pass.depth.first > 0 ? own : nullptr;
        tile.out = to_y ? reinterpret_cast<float*>(y) + p * width : own;
        tile.bias = to_y && epilogue.c ? static_cast<const float*>(epilogue.c) + column + p * width
                                       : nullptr;
        (stride > 1 ? kernel.several : kernel.one)(tile);
      }
    }
  }
  if (last && !to_y) kernels_.finish(epilogue, sums, pass.rows.count, columns.count);
}

}  // namespace ow::gemm
