// For a k that is a good share of the points, whose heaps would outgrow the caches: all the
// distances of a few queries are kept, and then selected and sorted by their digits.
#pragma once

#include "nodes/distance/blocks.h"
#include "nodes/distance/heap.h"

namespace ow {

constexpr bool ranking_pays(int64_t k, int64_t points) { return k >= 256 && k >= points / 128; }

template <class T>
size_t ranking_bytes(const DistanceBlocks<T>& blocks, int64_t k, const Parallel& parallel);

// Leaves each row of `result` sorted.
template <class T>
void rank_all(const DistanceBlocks<T>& blocks, Heaps<T> result, const Parallel& parallel,
              void* workspace);

}  // namespace ow
