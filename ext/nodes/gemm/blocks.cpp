#include "nodes/gemm/blocks.h"

#include <algorithm>
#include <string>

#include "runtime/cpu.h"
#include "runtime/errors.h"
#include "runtime/parallel.h"

namespace ow::gemm {
namespace {

// The scratch holds packed A, one packed strip of B, and sums.
constexpr int64_t kRowsBytes = 384 << 10;
constexpr int64_t kStripBytes = kMostRepackDepth * kStripPanels * kWidestPanel * sizeof(float);
constexpr int64_t kSumsBytes = kScratchBytes - kRowsBytes - kStripBytes;

// Of one rectangle, whatever scratch could hold.
constexpr int64_t kMostColumns = 1 << 24;

// Keeps the rows of sums out of each other's cache sets.
constexpr int64_t kSkew = 16;

constexpr int kFewestToPrefetchA = 4;  // tiles

int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

Route choose_route(const Method& method, const Product& product) {
  if (product.panels.data) return Route::panels;
  const Operand& b = product.b;

  // Packing B costs the same for any number of rows. Adding up the lanes of dots costs for each.
  const bool few_for_dots = product.rows <= std::min<int64_t>(product.depth / 12, 56);
  if (b.depth_stride == 1 && (few_for_dots || suits_dots(product.columns, product.depth))) {
    return Route::dots;
  }
  if (!method.in_place || b.line_stride != 1) return Route::repack;

  // Rows of B that lie pages apart share cache sets, and are gone when a second tile wants them.
  const bool collides = b.depth_stride * size_of(b.dtype) % 2048 == 0;
  const int most_rows = collides ? method.in_place->most_rows : 24;
  return product.rows <= most_rows ? Route::in_place : Route::repack;
}

int64_t deepest_pass(Route route, const Method& method, const Product& product) {
  if (route == Route::repack) return method.blocking.repack_depth;
  if (route != Route::in_place) return method.blocking.panel_depth;

  // Each row of B is a stream of its own, unless rows are so short that they make one.
  // A few streams come from memory fastest; from cache, fewer passes matter more.
  if (product.columns <= 128) return method.blocking.repack_depth;
  const bool cached = product.columns * product.depth * size_of(product.b.dtype) <= 4 << 20;
  if (cached) return 64;
  return product.rows <= method.in_place->most_rows ? 8 : 16;
}

Finish finish_for(const GemmKernels& kernels, const Epilogue& epilogue) {
  const DType result = epilogue.result;
  if (epilogue.integers.rows) return kernels.finish.integers;
  if (result != epilogue.dtype) return kernels.finish.f32_to_bf16;
  if (result == DType::f32) return kernels.finish.f32;
  if (result == DType::f16) return kernels.finish.f16;
  if (result == DType::bf16) return kernels.finish.bf16;
  throw TypeError(std::string("no product has a result of ") + long_name(result));
}

void move_by(Epilogue& epilogue, int64_t row, int64_t column) {
  const int64_t size = size_of(epilogue.dtype);
  skip_results(epilogue, row * epilogue.y_stride + column);
  if (epilogue.c) {
    epilogue.c = static_cast<const char*>(epilogue.c) +
                 (row * epilogue.c_row_stride + column * epilogue.c_column_stride) * size;
  }
  if (Dequantising& by = epilogue.integers; by.rows) {
    by.rows += row, by.scales += column, by.sums += column;
    if (by.zeros) by.zeros += column;
    if (by.extras) by.first_extras += column;
    by.codes += row * by.code_stride, by.first_column += column;
  }
}

// The result or the residual from that place on, in panels of that width.
Walk walk_of(const void* data, DType dtype, int64_t stride, int64_t row, int64_t column,
             int width) {
  if (!data) return {};
  const int64_t size = size_of(dtype);
  return {static_cast<const char*>(data) + (row * stride + column) * size, stride * size,
          width * size};
}

// What the epilogue needs for those columns. A model's other weights have pushed it out of the
// cache.
void prefetch_column_facts(const Epilogue& epilogue, int64_t first, int64_t count) {
  const auto fetch = [&](const void* row, int64_t size) {
    for (int64_t at = first * size; row && at < (first + count) * size; at += 64) {
      __builtin_prefetch(static_cast<const char*>(row) + at);
      asm volatile("");  // GCC drops a function that only prefetches
    }
  };
  if (epilogue.c_column_stride != 0) fetch(epilogue.c, size_of(epilogue.dtype));
  fetch(epilogue.integers.scales, sizeof(float));
  fetch(epilogue.integers.sums, sizeof(int32_t));
}

}  // namespace

int64_t panel_bytes(const GemmKernels& kernels, const PanelFormat& format, int64_t depth) {
  return round_up(depth, format.depth_per_row) * kernels.panel_columns * size_of(format.dtype);
}

bool suits_dots(int64_t columns, int64_t depth) {
  return columns <= 2 * kDotColumns && depth >= 64;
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

  float* packed_rows;
  char* packed_strip;
  float* sums;  // of the rectangle between passes; of a strip where there is one pass
  int64_t sums_stride;

  int height_of(int tile) const { return height + (tile < taller); }
  bool last() const { return depth.end() == product.depth; }
};

// B as tiles read it, and what they prefetch meanwhile. That stops at B's end, unless other
// weights follow: on Skylake, prefetches of absent pages can double the time of a product.
struct Blocks::Source {
  const Tiles* tiles;
  int width;  // of a panel
  int span;   // panels that one tile takes before the next tile does
  Walk b;
  Walk ahead;
  int prefetching_tiles;
  int64_t ahead_tile_bytes;  // from one tile's share of the prefetching to the next's
  int lead = 0;              // panels by which the prefetching runs further ahead, while B lasts

  // The first tile prefetches that many bytes beyond all that it reads.
  static Source prefetching_along(const Tiles* tiles, int width, const Walk& b, int64_t distance) {
    return {tiles, width, kStripPanels, b, {b.first + distance, b.step, b.panel_bytes}, 1, 0};
  }

  void skip(int64_t panels) {
    b.first += panels * b.panel_bytes;
    ahead.first += panels * ahead.panel_bytes;
  }
};

Blocks::Blocks(const GemmKernels& kernels, const Method& method, const Product& product)
    : kernels_(kernels),
      method_(method),
      finish_(finish_for(kernels, product.epilogue)),
      route_(choose_route(method, product)),
      tiles_(route_ == Route::dots ? method.dots : method.kept.tiles),
      fetches_near_(this_cpu().fetches_near),
      strip_(kStripPanels * kernels.panel_columns),
      column_step_(product.rows <= kShortTile ? strip_ : strip_ / 2) {
  const int64_t passes =
      std::max<int64_t>(1, divide_up(product.depth, deepest_pass(route_, method, product)));
  depth_ = round_up(std::max<int64_t>(1, divide_up(product.depth, passes)),
                    route_ == Route::in_place ? 4 : kChunkWords * method.depth_per_word);
  row_words_ = round_up(depth_ / method_.depth_per_word, kChunkWords);
  one_pass_ = passes == 1;
}

int64_t Blocks::most_rows() const {
  // Packed A should stay in the L2 cache, but each block of rows repacks B anew.
  const int64_t bytes =
      route_ == Route::repack ? kRowsBytes : std::min(kRowsBytes, kernels_.cache_bytes * 3 / 8);
  const int64_t rows = std::min<int64_t>(bytes / (4 * row_words_), method_.blocking.most_rows);
  return rows / row_step() * row_step();
}

int64_t Blocks::most_columns(int64_t rows) const {
  const int64_t row_bytes = kSumsBytes / rows;
  return (one_pass_ ? kMostColumns : row_bytes / size_of(method_.accumulator) - kSkew) / strip_ *
         strip_;
}

void Blocks::compute(const Product& product, Range rows, Range columns, char* scratch) const {
  const int count = rows.count, tiles = (count - 1) / tiles_->most_rows + 1;
  Pass pass{.product = product,
            .rows = rows,
            .columns = columns,
            .depth = {0, 0},
            .tiles = tiles,
            .height = count / tiles,
            .taller = count % tiles,
            .packed_rows = reinterpret_cast<float*>(scratch),
            .packed_strip = scratch + kRowsBytes,
            .sums = reinterpret_cast<float*>(scratch + kRowsBytes + kStripBytes),
            .sums_stride = one_pass_ ? strip_ : round_up(columns.count, strip_) + kSkew};
  do {
    pass.depth = {pass.depth.end(), std::min(depth_, product.depth - pass.depth.end())};
    sweep(pass);
  } while (!pass.last());
}

void Blocks::sweep(const Pass& pass) const {
  const Range& all = pass.columns;
  if (route_ == Route::repack) {
    for (int64_t first = all.first; first < all.end(); first += strip_) {
      const Range strip{first, std::min(strip_, all.end() - first)};
      multiply(pass, repacked(pass, strip), strip);
    }
    return;
  }
  // Whole panels go in one run, unless their sums should reach the epilogue while still in cache.
  Source b = source(pass);
  const int64_t whole = all.count / b.width;
  const bool in_strips = pass.last() && !writes_y(pass.product.epilogue);
  const int64_t run = in_strips ? strip_ / b.width : whole;
  for (int64_t panel = 0; panel < whole; panel += run) {
    const int64_t panels = std::min(run, whole - panel);
    multiply(pass, b, {all.first + panel * b.width, panels * b.width});
    b.skip(panels);
  }
  const Range rest{all.first + whole * b.width, all.count - whole * b.width};
  // In place, a tile would read past the end of B.
  if (rest.count > 0) multiply(pass, route_ == Route::in_place ? repacked(pass, rest) : b, rest);
}

// Whether tiles can do all that comes before the activation.
bool Blocks::adds_bias(const Epilogue& e) const {
  const Dequantising& by = e.integers;
  const bool plain = by.rows ? !by.zeros && !by.extras : e.dtype == DType::f32;
  return route_ != Route::dots && plain && e.alpha == 1 &&
         (!e.c || (e.beta == 1 && e.c_row_stride == 0 && e.c_column_stride == 1));
}

// Whether they can do all of the epilogue.
bool Blocks::writes_y(const Epilogue& e) const {
  return adds_bias(e) && e.activation == Activation::none && e.result == e.dtype &&
         !e.integers.extremes;
}

// Packs a tile's rows, just before their first use. The tile then prefetches the next one's rows,
// in place of B's next panels, if a walk can cover them.
void Blocks::pack_rows(const Pass& pass, int index, int64_t row, Tile& tile) const {
  const int height = pass.height_of(index);
  const Operand a = from(pass.product.a, pass.rows.first + row, pass.depth.first);
  method_.pack_rows(a, height, pass.depth.count, pass.packed_rows + row * row_words_);
  if (route_ != Route::panels || a.depth_stride != 1 || pass.tiles < kFewestToPrefetchA) return;
  const PanelFormat& format = method_.kept;
  const int64_t steps = pass.depth.count / format.depth_per_row;
  const int64_t panels = divide_up(tile.columns, kernels_.panel_columns);
  const int64_t step =
      divide_up(height * a.line_stride * size_of(a.dtype), std::max<int64_t>(1, steps * panels));
  if (step <= tile.b.step && index + 1 < pass.tiles)
    tile.ahead = {static_cast<const char*>(from(a, height, 0).data), step, step * steps};
}

Blocks::Source Blocks::source(const Pass& pass) const {
  const Product& product = pass.product;
  const int width = route_ == Route::dots ? kDotColumns : kernels_.panel_columns;

  const int64_t size = size_of(product.b.dtype);
  const int64_t row_bytes = width * size;
  const auto in_b = [&] {
    return static_cast<const char*>(from(product.b, pass.columns.first, pass.depth.first).data);
  };
  if (route_ == Route::in_place) {
    const Walk b{in_b(), product.b.depth_stride * size, row_bytes};
    return Source::prefetching_along(method_.in_place, width, b, strip_ * sizeof(float));
  }

  Walk b;
  int64_t step_depth;  // of one step ahead
  int64_t step_bytes;
  if (route_ == Route::dots) {
    b = {in_b(), product.b.line_stride * size, product.b.line_stride * row_bytes};
    step_depth = kChunkWords * method_.depth_per_word;
    step_bytes = step_depth * size;
  } else {
    const Panels& panels = product.panels;
    step_depth = method_.kept.depth_per_row;
    step_bytes = step_depth * row_bytes;
    b = {panels.data + pass.columns.first / width * panels.panel_bytes +
             pass.depth.first * row_bytes,
         step_bytes, panels.panel_bytes};
  }
  if (route_ == Route::panels && pass.rows.count <= kShortTile) {
    // Memory sets the pace, and each panel is a stream already. More rows take fewer panels at
    // once.
    const int64_t distance = fetches_near_ ? 1024 * pass.rows.count : 768;
    return Source::prefetching_along(tiles_, width, b, distance);
  }
  // A lone tile that waits for memory should find its lines still in the first-level cache.
  const bool waits = pass.rows.count <= 12 || method_.depth_per_word > 1;
  if (route_ == Route::panels && fetches_near_ && pass.tiles == 1 && waits)
    return Source::prefetching_along(tiles_, width, b, 12 << 10);
  // The tiles that share some panels each prefetch their part of the next ones.
  const bool stays_near = fetches_near_ && pass.tiles <= 3;
  const int64_t span_bytes = route_ == Route::dots ? 4 << 10
                             : stays_near          ? 48 << 10
                                                   : kernels_.cache_bytes / 8;
  const int fewest = route_ == Route::panels && pass.height <= kShortTile ? 2 : 1;
  const int span = std::clamp<int64_t>(
      span_bytes / std::max<int64_t>(1, row_bytes * pass.depth.count), fewest, strip_ / width);
  const int64_t step = divide_up(step_bytes, pass.tiles);
  return {.tiles = tiles_,
          .width = width,
          .span = span,
          .b = b,
          .ahead = {b.first, step, b.panel_bytes},
          .prefetching_tiles = static_cast<int>(divide_up(step_bytes, step)),
          .ahead_tile_bytes = step * (pass.depth.count / step_depth),
          .lead = span};
}

Blocks::Source Blocks::repacked(const Pass& pass, Range columns) const {
  const PanelFormat& format = method_.transient;
  const int width = kernels_.panel_columns;
  const Operand b = from(pass.product.b, columns.first, pass.depth.first);
  const int64_t bytes = panel_bytes(kernels_, format, pass.depth.count);
  format.pack(b, columns.count, pass.depth.count, pass.packed_strip, bytes);

  // The next strip is prefetched from B itself: by one tile, or else by each tile a column.
  const int64_t size = size_of(b.dtype);
  const int64_t next = std::min(strip_, pass.product.columns - columns.end());
  const int sharers = b.line_stride == 1 ? 1 : width;
  const Walk ahead{static_cast<const char*>(from(b, next, 0).data),
                   b.depth_stride * format.depth_per_row * size, width * b.line_stride * size};
  return {format.tiles,
          width,
          kStripPanels,
          {pass.packed_strip, width * size_of(format.dtype) * format.depth_per_row, bytes},
          ahead,
          next > 0 ? sharers : 0,
          b.line_stride * size};
}

void Blocks::multiply(const Pass& pass, const Source& source, Range columns) const {
  const bool last = pass.last();
  Epilogue epilogue = pass.product.epilogue;
  move_by(epilogue, pass.rows.first, columns.first);
  const bool biased = last && adds_bias(epilogue) && columns.count % source.width == 0;
  const bool to_y = biased && writes_y(epilogue);
  const Finish finish = biased ? kernels_.finish.biased : finish_;
  float* sums = pass.sums + (one_pass_ ? 0 : columns.first - pass.columns.first);
  const int64_t panels_to_end = divide_up(pass.product.columns - columns.first, source.width) +
                                (pass.product.panels.followed ? source.lead : 0);
  float* out = to_y ? static_cast<float*>(epilogue.y) : sums;
  const float* bias = biased ? static_cast<const float*>(epilogue.c) : nullptr;

  Tile tile;
  tile.depth = pass.depth.count;
  tile.out_stride = to_y ? epilogue.y_stride : pass.sums_stride;
  tile.earlier_stride = pass.sums_stride;
  tile.b = source.b;
  tile.fetches_near = fetches_near_;
  tile.adds_residual = to_y && epilogue.residual;
  for (int64_t panel = 0, span; panel * source.width < columns.count; panel += span) {
    const int64_t column = panel * source.width, left = panels_to_end - panel;
    // A lone tile takes all the panels that have the whole lead, and then the rest.
    span = pass.tiles > 1 ? source.span : left > source.lead ? left - source.lead : left;
    tile.columns = std::min(span * source.width, columns.count - column);
    tile.b.first = source.b.first + panel * source.b.panel_bytes;
    tile.bias = bias ? bias + column : nullptr;
    if (last && pass.tiles > 1) prefetch_column_facts(epilogue, column, tile.columns);
    const int64_t beyond = left - divide_up(tile.columns, source.width);
    const char* ahead = source.ahead.first +
                        (panel + std::min<int64_t>(source.lead, beyond)) * source.ahead.panel_bytes;
    for (int t = 0, row = 0; t < pass.tiles; row += pass.height_of(t++)) {
      tile.ahead = t < source.prefetching_tiles ? Walk{ahead + t * source.ahead_tile_bytes,
                                                       source.ahead.step, source.ahead.panel_bytes}
                                                : Walk{tile.b.first, 0, 0};
      tile.a = pass.packed_rows + row * row_words_;
      tile.earlier = pass.depth.first > 0 ? sums + row * pass.sums_stride + column : nullptr;
      tile.out = out + row * tile.out_stride + column;
      const int height = pass.height_of(t);
      const bool finishes = last && !to_y && column + tile.columns == columns.count;
      // Once a tile is finished, the epilogue has moved on to the next one's rows.
      const int first = finishes ? 0 : row;
      if (const Dequantising& by = epilogue.integers; biased && by.rows) {
        tile.rows = by.rows + first, tile.column_sums = by.sums + column;
        if (epilogue.result == DType::f32) tile.scales = by.scales + column;
      }
      if (last) {
        const int64_t stride = epilogue.y_stride;
        tile.results = walk_of(epilogue.y, epilogue.result, stride, first, column, source.width);
        tile.residual =
            walk_of(epilogue.residual, epilogue.dtype, stride, first, column, source.width);
      }
      // Sums that are finished at once can all take the same few lines.
      if (finishes && one_pass_ && column == 0) tile.out = sums;
      if (columns.first + column == pass.columns.first) pack_rows(pass, t, row, tile);
      source.tiles->of_rows[height - 1](tile);
      if (finishes) {
        finish(epilogue, tile.out - column, pass.sums_stride, height, columns.count);
        move_by(epilogue, height, 0);
      }
    }
  }
}

}  // namespace ow::gemm
