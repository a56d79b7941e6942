// Scans codes for a batch of queries, and computes only the distances that they cannot rule out.
#pragma once

#include "nodes/distance/blocks.h"
#include "nodes/distance/codes.h"
#include "nodes/distance/heap.h"

namespace ow {

struct CodedPoints {
  const Coder& coder;
  const char* panels;
  int64_t count;  // of the first points, which have codes
};

inline constexpr int64_t kMostSievedQueries = 84;  // whole tiles on any ISA

// Rough figures, for one query of that many and one point.
double sieve_cycles(int64_t queries, int64_t features);
bool sieve_pays(int64_t points, int64_t features, int64_t k);
size_t sieve_bytes(int64_t queries, int64_t features, int64_t k);  // that one call allocates

// Offers the points of `range` to heaps that have already seen `seen` points. Gives up where a
// plain scan would be faster, and returns the first point that it has not dealt with.
template <class T>
int64_t sieve(const DistanceSettings& settings, const CodedPoints& coded, Points queries,
              Points points, Range range, int64_t seen, Heaps<T> heaps);

}  // namespace ow
