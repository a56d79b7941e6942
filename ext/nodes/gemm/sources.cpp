// Where tiles find B on each route, and what they prefetch meanwhile.
#include <algorithm>

#include "nodes/gemm/pass.h"
#include "runtime/cpu.h"

namespace ow::gemm {

bool Blocks::streams() const { return tiles_->has_second_stream && this_cpu().prefers_streams; }

// Four rows get through float32 so fast that they cannot also fetch the next panel into the cache.
bool Blocks::takes_turns(const Pass& pass) const {
  return route_ == Route::panels && streams() && pass.rows.count == kShortTile + 1 &&
         method_.kept.dtype == DType::f32;
}

// How far along its own panels a lone tile prefetches, or 0 if it should take the next ones.
int64_t Blocks::lone_distance(const Pass& pass) const {
  if (route_ != Route::panels || pass.tiles > 1) return 0;
  if (tiles_->unit) return 8 << 10;
  // Memory sets the pace, and each panel is a stream already. More rows take fewer panels at once.
  if (pass.rows.count <= kShortTile && fetches_near_) {
    // From the cache, one row reads faster with a shorter lead.
    if (pass.rows.count == 1 && !are_cold(pass.product.panels))
      return method_.kept.dtype == DType::f32 ? 768 : 256;
    return 1024 * pass.rows.count;
  }
  if (pass.rows.count <= kShortTile) {
    if (!streams()) return 768;
    if (pass.rows.count == 1) return 320;  // with a longer lead, Zen 3 reads a tenth more slowly
    // More than one multiply-add for each byte is enough work to hide the next panels' way.
    return pass.rows.count > size_of(method_.kept.dtype) ? 0 : 768;
  }
  if (takes_turns(pass)) return 896;
  // One that waits for memory should find its lines still in the first-level cache.
  const bool waits = pass.rows.count <= 12 || method_.depth_per_word > 1;
  return fetches_near_ && waits ? 12 << 10 : 0;
}

// Whether half weights should be widened once for all the tiles, and not by each of them.
bool Blocks::widens(const Pass& pass) const {
  return pass.tiles > 1 && route_ == Route::panels && method_.kept.widening &&
         !this_cpu().has_spare_pipes;
}

// Runs the first tile, and turns the others to its copy.
void Blocks::widen(Tile& tile, int height) const {
  tile.ahead.step *= method_.kept.depth_per_row;
  method_.kept.widening->of_rows[height - 1](tile);
  const int64_t row_bytes = kernels_.panel_columns * sizeof(float);
  tile.b = {reinterpret_cast<const char*>(tile.copy->words), row_bytes, tile.depth * row_bytes};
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
  if (const int64_t distance = lone_distance(pass))
    return Source::prefetching_along(tiles_, width, b, distance);
  // The tiles that share some panels each prefetch their part of the next ones.
  const auto shared = [&](const Tiles* tiles, int span, int64_t bytes, int64_t steps) {
    const int64_t step = divide_up(bytes, pass.tiles);
    return Source{.tiles = tiles,
                  .width = width,
                  .span = span,
                  .b = b,
                  .ahead = {b.first, step, b.panel_bytes},
                  .prefetching_tiles = static_cast<int>(divide_up(bytes, step)),
                  .ahead_tile_bytes = step * steps,
                  .lead = span};
  };
  if (tiles_->copies) return shared(tiles_, 1, step_bytes, pass.depth.count / step_depth);
  if (widens(pass)) {
    const int64_t wide_bytes = width * sizeof(float) * depth_;
    const int span = std::clamp<int64_t>(kernels_.cache_bytes / 8 / wide_bytes, 1, kStripPanels);
    Source wide = shared(method_.transient.tiles, span, row_bytes, pass.depth.count);
    wide.widens = true;
    return wide;
  }
  // Integers gain 5% if their panels stay in the first-level cache. Floats lose 2% to the calls.
  const bool stays_near = fetches_near_ && pass.tiles <= 3 && method_.accumulator != DType::f32;
  const int64_t span_bytes = route_ == Route::dots ? 4 << 10
                             : tiles_->unit        ? 256 << 10
                             : stays_near          ? 12 << 10
                                                   : kernels_.cache_bytes / 8;
  const int fewest = route_ == Route::panels && pass.height <= kShortTile ? 2 : 1;
  // A matrix unit finishes one panel while it multiplies the next, so it likes a long run of them.
  const int most = tiles_->unit && writes_y(pass.product.epilogue) ? 64 : strip_ / width;
  const int span = std::clamp<int64_t>(
      span_bytes / std::max<int64_t>(1, row_bytes * pass.depth.count), fewest, most);
  const int64_t steps = pass.depth.count / step_depth;
  Source whole = shared(tiles_, span, step_bytes, steps);
  // Short tiles read several panels at once, and many tiles hide a single stream's slower pace.
  if (pass.height > kShortTile && pass.tiles <= 3 && streams()) {
    whole.second_stream = steps / 2 * step_bytes;
    whole.ahead_tile_bytes /= 2;
  }
  return whole;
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

// While tiles multiply one panel's pieces, they cut the next panel, and prefetch the one after.
Blocks::Source Blocks::in_pieces(const Pass& pass, Range columns) const {
  const Product& product = pass.product;
  const int width = kernels_.panel_columns;
  const int64_t row_bytes = width * size_of(method_.kept.dtype);
  const int64_t bytes = row_words_ * width * sizeof(float);
  const int64_t panels = divide_up(pass.columns.count, width);
  const int64_t own =
      pass.depth.first / depth_ * panels + (columns.first - pass.columns.first) / width;
  // Counted through all the passes.
  const auto cut_of = [&](int64_t index) {
    const int64_t k = index / panels * depth_, panel = pass.columns.first / width + index % panels;
    if (k >= product.depth) return Cut{};
    return Cut{method_.cut,
               product.panels.data + panel * product.panels.panel_bytes + k * row_bytes,
               pass.packed_strip + index % 2 * bytes, int(std::min(depth_, product.depth - k))};
  };
  const Cut now = cut_of(own), later = cut_of(own + 2);
  if (own == 0) now.run(now, 0, words_of(now));
  const int64_t step = divide_up(method_.depth_per_word * row_bytes, pass.tiles);
  return {.tiles = tiles_,
          .width = width,
          .span = 1,
          .b = {now.to, width * int64_t{sizeof(float)}, bytes},
          .ahead = {later.from, step, 0},
          .prefetching_tiles = later.from ? pass.tiles : 0,
          .ahead_tile_bytes = step * (pass.depth.count / method_.depth_per_word),
          .cut = cut_of(own + 1)};
}

int Blocks::words_of(const Cut& cut) const {
  return divide_up(cut.depth, kChunkWords * method_.depth_per_word) * kChunkWords;
}

}  // namespace ow::gemm
