#include "nodes/gemm/blocks.h"

#include <algorithm>
#include <string>

#include "nodes/gemm/pass.h"
#include "runtime/cpu.h"
#include "runtime/errors.h"
#include "runtime/parallel.h"
#include "runtime/shared_buffer.h"

namespace ow::gemm {
namespace {

// The scratch holds packed A, one packed strip of B or the pieces of two panels, and sums.
struct Rooms {
  int64_t rows, strip, sums;
};
constexpr Rooms kRooms{384 << 10, kMostRepackDepth * kStripPanels * kWidestPanel * sizeof(float),
                       512 << 10};
// Each block of rows cuts B anew, and CPUs with AMX have 2 MB of L2.
constexpr Rooms kRoomsOfPieces{
    1024 << 10, 2 * kMostPiecesDepth * kWidestPanel * 3 * sizeof(BFloat16), 576 << 10};
static_assert(kRoomsOfPieces.rows + kRoomsOfPieces.strip + kRoomsOfPieces.sums <= kScratchBytes);

static_assert(kMostTileRows * 4 * kMostCodeWords <= kRooms.strip);
static_assert(kMostCopiedDepth * 4 * kWidestPanel <= kRooms.strip);

const Rooms& rooms_for(Route route) { return route == Route::pieces ? kRoomsOfPieces : kRooms; }

// Of one rectangle, whatever scratch could hold.
constexpr int64_t kMostColumns = 1 << 24;

// Keeps the rows of sums out of each other's cache sets.
constexpr int64_t kSkew = 16;

constexpr int kFewestToPrefetchA = 4;  // tiles

// That go to the epilogue together. A few rows' sums then take no more cache than a tall tile's.
int64_t strips_for(int rows) { return std::max(1, 16 / rows); }

int64_t round_up(int64_t value, int64_t step) { return divide_up(value, step) * step; }

Route choose_route(const Method& method, const Product& product) {
  if (product.panels.data) return method.pieces > 1 ? Route::pieces : Route::panels;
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
  if (route == Route::repack || route == Route::pieces) return method.blocking.repack_depth;
  if (route != Route::in_place) return method.blocking.panel_depth;

  // Each row of B is a stream of its own, unless rows are so short that they make one.
  // A few streams come from memory fastest; from cache, fewer passes matter more.
  if (product.columns <= 128) return method.blocking.repack_depth;
  const bool cached = product.columns * product.depth * size_of(product.b.dtype) <= 4 << 20;
  if (cached) return 64;
  return product.rows <= method.in_place->most_rows ? 8 : 16;
}

// As equal as whole steps allow.
int64_t even_pass(int64_t depth, int64_t deepest, int64_t step) {
  const int64_t passes = std::max<int64_t>(1, divide_up(depth, deepest));
  return round_up(std::max<int64_t>(1, divide_up(depth, passes)), step);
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
  }
}

// The result or the residual, in panels of that width.
Walk walk_of(const void* data, DType dtype, int64_t stride, int width) {
  if (!data) return {};
  const int64_t size = size_of(dtype);
  return {static_cast<const char*>(data), stride * size, width * size};
}

Walk from_panel(const Walk& walk, int64_t panel) {
  return {walk.first + panel * walk.panel_bytes, walk.step, walk.panel_bytes};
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

int64_t pass_depth(const Method& method, int64_t depth) {
  return even_pass(depth, method.blocking.panel_depth, kChunkWords * method.depth_per_word);
}

bool are_cold(const Panels& panels) {
  constexpr size_t kManyWeights = 8 << 20;
  return panels.data && shared_bytes() >= kManyWeights;
}

bool suits_dots(int64_t columns, int64_t depth) {
  return columns <= 2 * kDotColumns && depth >= 64;
}

bool suits_pieces(const Product& product) {
  return product.panels.data && product.a.depth_stride == 1 && product.rows >= 96 &&
         product.columns >= 128 && product.depth >= 64;
}

Blocks::Blocks(const GemmKernels& kernels, const Method& method, const Product& product)
    : kernels_(kernels),
      method_(method),
      finish_(finish_for(kernels, product.epilogue)),
      route_(choose_route(method, product)),
      tiles_(route_ == Route::dots ? method.dots : method.kept.tiles),
      fetches_near_(this_cpu().fetches_near),
      strip_(kStripPanels * kernels.panel_columns),
      column_step_(product.rows <= kShortTile ? strip_ : strip_ / 2) {
  depth_ = route_ == Route::panels
               ? pass_depth(method, product.depth)
               : even_pass(product.depth, deepest_pass(route_, method, product),
                           route_ == Route::in_place ? 4 : kChunkWords * method.depth_per_word);
  row_words_ = method.pieces * round_up(depth_ / method.depth_per_word, kChunkWords);
  row_room_ = method.study ? method.study->row_room(row_words_) : row_words_;
  if (route_ == Route::pieces) column_step_ = strip_ = kernels.panel_columns;
  one_pass_ = depth_ >= product.depth;
}

int64_t Blocks::most_rows() const {
  // Packed A should stay in the L2 cache, but each block of rows repacks B anew.
  const int64_t room = rooms_for(route_).rows;
  const int64_t bytes = repacks() ? room : std::min(room, kernels_.cache_bytes * 3 / 8);
  const int64_t rows = std::min<int64_t>(
      {bytes / (4 * row_words_), room / (4 * row_room_), method_.blocking.most_rows});
  return rows / row_step() * row_step();
}

int64_t Blocks::most_columns(int64_t rows) const {
  const int64_t row_bytes = rooms_for(route_).sums / rows;
  return (one_pass_ ? kMostColumns : row_bytes / size_of(method_.accumulator) - kSkew) / strip_ *
         strip_;
}

void Blocks::compute(const Product& product, Range rows, Range columns, char* scratch) const {
  const int count = rows.count, tiles = (count - 1) / tiles_->most_rows + 1;
  const int band = std::max(1, tiles_->band_rows),
            bands = band == 1 ? count : divide_up(count, band);
  const Rooms& rooms = rooms_for(route_);
  Pass pass{.product = product,
            .rows = rows,
            .columns = columns,
            .depth = {0, 0},
            .tiles = tiles,
            .height = bands / tiles * band,
            .taller = bands % tiles,
            .band = band,
            .lacking = bands * band - count,
            .packed_rows = reinterpret_cast<float*>(scratch),
            .packed_strip = scratch + rooms.rows,
            .sums = reinterpret_cast<float*>(scratch + rooms.rows + rooms.strip),
            .sums_stride =
                one_pass_ ? strips_for(count) * strip_ : round_up(columns.count, strip_) + kSkew};
  if (tiles_->unit) tiles_->unit->claim();
  do {
    pass.depth = {pass.depth.end(), std::min(depth_, product.depth - pass.depth.end())};
    sweep(pass);
  } while (!pass.last());
  if (tiles_->unit) tiles_->unit->release();
}

void Blocks::sweep(const Pass& pass) const {
  const Range& all = pass.columns;
  if (repacks()) {
    for (int64_t first = all.first; first < all.end(); first += strip_) {
      const Range strip{first, std::min(strip_, all.end() - first)};
      multiply(pass, route_ == Route::pieces ? in_pieces(pass, strip) : repacked(pass, strip),
               strip);
    }
    return;
  }
  // Whole panels go in one run, unless their sums should reach the epilogue while still in cache.
  Source b = source(pass);
  const int64_t whole = all.count / b.width;
  const bool in_strips = pass.last() && !writes_y(pass.product.epilogue);
  const int64_t run = in_strips ? strips_for(pass.rows.count) * strip_ / b.width : whole;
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
  const bool plain = by.rows ? !by.zeros : e.dtype == DType::f32;
  return route_ != Route::dots && plain && e.alpha == 1 &&
         (!e.c || (e.beta == 1 && e.c_row_stride == 0 && e.c_column_stride == 1));
}

// Whether they can do all of the epilogue.
bool Blocks::writes_y(const Epilogue& e) const {
  const bool bare =
      e.activation == Activation::none && e.result == e.dtype && !e.integers.extremes && !e.gated;
  return adds_bias(e) && (bare || tiles_->unit);
}

const char* Blocks::findings(const Pass& pass) const {
  const Panels& panels = pass.product.panels;
  return panels.findings + pass.depth.first / depth_ * panels.findings_bytes;
}

// A walk over one tile's rows of A that lasts as long as that tile. It has no step if
// it would skip lines, or if B needs the prefetching more.
Walk Blocks::walk_over_rows(const Pass& pass, const Source& source, const Tile& tile) const {
  const Operand& a = pass.product.a;
  if (route_ != Route::panels || tile.matrix || a.depth_stride != 1 ||
      pass.tiles < kFewestToPrefetchA)
    return {};
  const int64_t steps = pass.depth.count / (source.widens ? 1 : method_.kept.depth_per_row);
  const int64_t panels = divide_up(tile.columns, kernels_.panel_columns);
  const int64_t bytes = pass.height_of(0) * a.line_stride * size_of(a.dtype);
  const int64_t step = divide_up(bytes, std::max<int64_t>(1, steps * panels));
  return step <= tile.b.step ? Walk{nullptr, step, step * steps} : Walk{};
}

// Packs a tile's rows, and returns where the next tile's begin.
const char* Blocks::pack_rows(const Pass& pass, int64_t row, int height) const {
  const Operand a = from(pass.product.a, pass.rows.first + row, pass.depth.first);
  float* const packed = pass.packed_rows + row * row_room_;
  const Study* study = method_.study;
  const auto pack = [&](const Operand& given) {
    if (!study || !study->pack_rows)
      return method_.pack_rows(given, height, pass.depth.count, packed);
    study->pack_rows(given, height, pass.depth.count, findings(pass), packed);
  };
  const LateCoder* coder = pass.product.coder;
  if (coder && method_.keeps_codes) {
    coder->code_packed({pass.rows.first + row, height}, packed);
  } else if (coder) {
    uint8_t* const room = reinterpret_cast<uint8_t*>(pass.packed_strip);  // B is packed already
    pack(coder->code({pass.rows.first + row, height}, room));
  } else {
    pack(a);
  }
  if (study && study->revise_rows)
    study->revise_rows(height, pass.depth.count, findings(pass), packed);
  return static_cast<const char*>(from(a, height, 0).data);
}

void Blocks::multiply(const Pass& pass, const Source& source, Range columns) const {
  const bool last = pass.last();
  const bool fetches_ends = last && route_ != Route::dots;  // what the epilogue reads and writes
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
  tile.fetches_near = fetches_near_;
  tile.second_stream = source.second_stream;
  tile.by_turns = takes_turns(pass);
  if (const int64_t distance = lone_distance(pass); 16 * distance < source.b.panel_bytes)
    tile.head_bytes = distance;
  tile.adds_residual = to_y && epilogue.residual;
  PanelCopy copy{reinterpret_cast<float*>(pass.packed_strip)};
  tile.copy = &copy;
  if (method_.study) tile.findings = findings(pass);
  MatrixWork work;
  const int cuts = source.cut.run ? words_of(source.cut) : 0;
  const int cuts_per_tile = cuts ? divide_up(cuts, pass.tiles) : 0;
  if (tiles_->unit) {
    work.finishing = to_y ? &epilogue : nullptr, work.overflowed = epilogue.overflowed;
    work.cut = source.cut, work.defers = false;
    tile.matrix = &work;
  }
  Walk results{}, residual{};
  if (fetches_ends) {
    const int64_t stride = epilogue.y_stride;
    // The finishing of so few rows hides its own stores.
    if (to_y || pass.tiles > 2)
      results = walk_of(epilogue.y, epilogue.result, stride, source.width);
    residual = walk_of(epilogue.residual, epilogue.dtype, stride, source.width);
  }
  const int64_t panels = divide_up(columns.count, source.width);
  for (int64_t panel = 0, span; panel < panels; panel += span) {
    const int64_t column = panel * source.width, left = panels_to_end - panel;
    // A lone tile takes all the panels that have the whole lead, and then the rest.
    span = pass.tiles > 1 ? source.span : left > source.lead ? left - source.lead : left;
    span = std::min(span, panels - panel);
    tile.columns = std::min(span * source.width, columns.count - column);
    tile.b = from_panel(source.b, panel);
    tile.bias = bias ? bias + column : nullptr;
    tile.first_column = columns.first + column;
    if (fetches_ends && (pass.tiles > 1 || tiles_->band_rows))
      prefetch_column_facts(epilogue, column, tile.columns);
    const int64_t beyond = left - span;
    const char* ahead = source.ahead.first +
                        (panel + std::min<int64_t>(source.lead, beyond)) * source.ahead.panel_bytes;
    // Rows are packed just before their first use, while the tile before prefetches them.
    const bool packs = columns.first + column == pass.columns.first;
    const Walk over_rows = packs ? walk_over_rows(pass, source, tile) : Walk{};
    const bool finishes = last && !to_y && column + tile.columns == columns.count;
    if (const Dequantising& by = epilogue.integers; biased && by.rows) {
      tile.rows = by.rows, tile.column_sums = by.sums + column, tile.rows_alike = by.rows_alike;
      if (epilogue.result == DType::f32) tile.scales = by.scales + column;
    }
    tile.results = from_panel(results, panel), tile.residual = from_panel(residual, panel);
    for (int t = 0, row = 0; t < pass.tiles; row += pass.height_of(t++)) {
      tile.ahead = t < source.prefetching_tiles ? Walk{ahead + t * source.ahead_tile_bytes,
                                                       source.ahead.step, source.ahead.panel_bytes}
                                                : Walk{tile.b.first, 0, 0};
      tile.a = pass.packed_rows + row * row_room_;
      tile.earlier = pass.depth.first > 0 ? sums + row * pass.sums_stride + column : nullptr;
      tile.out = to_y && tile.matrix ? nullptr : out + row * tile.out_stride + column;
      const int height = pass.height_of(t);
      // Sums that are finished at once can all take the same few lines.
      if (finishes && one_pass_ && column == 0) tile.out = sums;
      if (packs) {
        const char* next_rows = pack_rows(pass, row, height);
        if (over_rows.step && t + 1 < pass.tiles)
          tile.ahead = {next_rows, over_rows.step, over_rows.panel_bytes};
      }
      if (tile.matrix) {
        work.first_cut = t * cuts_per_tile;
        work.cuts = std::min(cuts_per_tile, cuts - work.first_cut);
        work.resumes = work.defers;
        work.defers = !finishes && (t + 1 < pass.tiles || column + tile.columns < columns.count);
      }
      if (source.widens && t == 0) {
        widen(tile, height);
      } else if (const auto of_any_height = source.tiles->of_any_height) {
        of_any_height(tile, height);
      } else {
        source.tiles->of_rows[height - 1](tile);
      }
      if (finishes) {
        finish(epilogue, tile.out - column, pass.sums_stride, height, columns.count);
        move_by(epilogue, height, 0);
      }
      if (tile.rows) tile.rows += height;
      tile.results.first += height * tile.results.step;
      tile.residual.first += height * tile.residual.step;
    }
  }
}

}  // namespace ow::gemm
