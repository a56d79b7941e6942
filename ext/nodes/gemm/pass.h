// What the loops in blocks.cpp and the choice of their prefetching in sources.cpp share.
#pragma once

#include "nodes/gemm/blocks.h"

namespace ow::gemm {

// One block of depth over one rectangle, whose rows are cut into tiles of nearly equal height.
struct Blocks::Pass {
  const Product& product;
  Range rows;
  Range columns;
  Range depth;
  int tiles;
  int height;   // of the shorter tiles
  int taller;   // how many tiles have one band more
  int band;     // rows
  int lacking;  // rows that the last band lacks

  float* packed_rows;
  char* packed_strip;
  float* sums;  // of the rectangle between passes; of a strip where there is one pass
  int64_t sums_stride;

  int height_of(int tile) const {
    return height + (tile < taller ? band : 0) - (tile == tiles - 1 ? lacking : 0);
  }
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
  int64_t ahead_tile_bytes;   // from one tile's share of the prefetching to the next's
  int lead = 0;               // panels by which the prefetching runs further ahead, while B lasts
  Cut cut{};                  // of the next panel, which the tiles share
  bool widens = false;        // the first tile copies each span as float32 for the others
  int64_t second_stream = 0;  // as in Tile

  // The first tile prefetches that many bytes beyond all that it reads.
  static Source prefetching_along(const Tiles* tiles, int width, const Walk& b, int64_t distance) {
    return {tiles, width, kStripPanels, b, {b.first + distance, b.step, b.panel_bytes}, 1, 0};
  }

  void skip(int64_t panels) {
    b.first += panels * b.panel_bytes;
    ahead.first += panels * ahead.panel_bytes;
  }
};

}  // namespace ow::gemm
