#include "nodes/distance/ranking.h"

#include <cmath>
#include <cstring>
#include <utility>

namespace ow {
namespace {

constexpr int kDigitBits = 11;
constexpr int64_t kDigits = 1 << kDigitBits;
constexpr int64_t kMostQueries = 24;  // in hand at once; enough to repay packing the points
constexpr int64_t kMostKeptBytes = 256 << 20;

template <class T>
struct Keeper final : DistanceReader<T> {
  Keeper(T* to, int64_t first, int64_t count, bool takes_roots)
      : kept(to), first_query(first), points(count), roots(takes_roots) {}

  void read(Range rows, Range columns, const T* values, int64_t stride) const override {
    for (int64_t row = rows.first; row < rows.end(); ++row, values += stride) {
      T* out = kept + (row - first_query) * points + columns.first;
      if (roots) {
        for (int64_t i = 0; i < columns.count; ++i) out[i] = std::sqrt(values[i]);
      } else {
        std::copy_n(values, columns.count, out);
      }
    }
  }

  T* kept;
  int64_t first_query, points;
  bool roots;
};

template <class T>
struct Layout {
  Layout(const DistanceBlocks<T>& blocks, int64_t k, const Parallel& parallel)
      : workers(blocks.workers(parallel)),
        queries(std::clamp<int64_t>(kMostKeptBytes / (blocks.columns() * sizeof(T)), 1,
                                    std::min(blocks.rows(), kMostQueries))),
        sorters(std::min<int64_t>(workers, queries)),
        spare(sorters * k) {}

  int workers;
  int64_t queries, sorters, spare;
};

// The k-th smallest key, found digit by digit, and how many of the first k have it.
// Each pass copies the values that are still in question to `room`, as soon as they fit.
template <class T>
std::pair<SortKey<T>, int64_t> kth_key(const T* values, int64_t count, int64_t k, T* room) {
  using Key = SortKey<T>;
  const int64_t capacity = k;
  Key prefix = 0, known = 0;
  for (int shift = 8 * sizeof(T); shift > 0;) {
    const int bits = std::min(shift, kDigitBits);
    shift -= bits;
    const Key mask = (Key{1} << bits) - 1;
    // Runs of one digit are the rule, and would each wait for the last to be counted.
    int64_t counts[2][kDigits] = {};
    for (int64_t i = 0; i < count; ++i) {
      const Key key = sort_key(values[i]);
      counts[i & 1][key >> shift & mask] += (key & known) == prefix;
    }
    Key digit = 0;
    const auto of_digit = [&] { return counts[0][digit] + counts[1][digit]; };
    for (; of_digit() < k; ++digit) k -= of_digit();
    prefix |= digit << shift;
    known |= mask << shift;
    if (of_digit() >= capacity || shift == 0) continue;
    int64_t kept = 0;
    for (int64_t i = 0; i < count; ++i) {
      const T value = room[kept] = values[i];
      kept += (sort_key(value) & known) == prefix;
    }
    values = room;
    count = kept;
  }
  return {prefix, k};
}

// Stable, so that ties stay in the order of their indices.
template <class T>
void sort_by_digits(Heaps<T> rows, Heaps<T> spare) {
  T* const home = rows.distances;
  for (size_t shift = 0; shift < 8 * sizeof(T); shift += kDigitBits) {
    const auto digit = [&](int64_t i) {
      return sort_key(rows.distances[i]) >> shift & (kDigits - 1);
    };
    int64_t places[kDigits] = {};
    for (int64_t i = 0; i < rows.k; ++i) ++places[digit(i)];
    if (places[digit(0)] == rows.k) continue;
    for (int64_t i = 0, sum = 0; i < kDigits; ++i) sum += std::exchange(places[i], sum);
    for (int64_t i = 0; i < rows.k; ++i) {
      const int64_t place = places[digit(i)]++;
      spare.distances[place] = rows.distances[i];
      spare.indices[place] = rows.indices[i];
    }
    std::swap(rows, spare);
  }
  if (rows.distances == home) return;
  std::copy_n(rows.distances, rows.k, spare.distances);
  std::copy_n(rows.indices, rows.k, spare.indices);
}

template <class T>
void rank_row(const T* values, int64_t count, Heaps<T> row, Heaps<T> spare) {
  auto [last, ties] = kth_key(values, count, row.k, spare.distances);
  for (int64_t i = 0, taken = 0; taken < row.k; ++i) {
    const SortKey<T> key = sort_key(values[i]);
    row.distances[taken] = values[i];
    row.indices[taken] = i;
    taken += key < last;
    if (key == last && ties-- > 0) ++taken;
  }
  sort_by_digits(row, spare);
}

}  // namespace

template <class T>
size_t ranking_bytes(const DistanceBlocks<T>& blocks, int64_t k, const Parallel& parallel) {
  const Layout<T> layout(blocks, k, parallel);
  return layout.spare * sizeof(int64_t) +
         (layout.spare + layout.queries * blocks.columns()) * sizeof(T);
}

template <class T>
void rank_all(const DistanceBlocks<T>& blocks, Heaps<T> result, const Parallel& parallel,
              void* workspace) {
  const int64_t k = result.k, points = blocks.columns();
  const Layout<T> layout(blocks, k, parallel);
  int64_t* const spare_indices = static_cast<int64_t*>(workspace);
  T* const spare_distances = reinterpret_cast<T*>(spare_indices + layout.spare);
  T* const kept = spare_distances + layout.spare;

  for (int64_t first = 0; first < blocks.rows(); first += layout.queries) {
    const Range queries{first, std::min(layout.queries, blocks.rows() - first)};
    const Keeper<T> keeper(kept, first, points, blocks.metric().finish == Finish::root);
    const double cycles = blocks.cycles_per_distance() * queries.count * points;
    const int64_t tasks = std::min<int64_t>(layout.workers * (1 + cycles / kMostTaskCycles),
                                            divide_up(points, blocks.column_step()));
    parallel.for_each(tasks, layout.workers, [&](int64_t task) {
      blocks.stream(queries, share(points, blocks.column_step(), tasks, task), keeper);
    });
    for (int64_t done = 0; done < queries.count; done += layout.sorters) {
      parallel.for_each(std::min(layout.sorters, queries.count - done), layout.workers,
                        [&](int64_t task) {
                          const int64_t row = done + task, at = (first + row) * k;
                          rank_row<T>(kept + row * points, points,
                                      {result.distances + at, result.indices + at, k},
                                      {spare_distances + task * k, spare_indices + task * k, k});
                        });
    }
  }
}

template size_t ranking_bytes(const DistanceBlocks<float>&, int64_t, const Parallel&);
template size_t ranking_bytes(const DistanceBlocks<double>&, int64_t, const Parallel&);
template void rank_all(const DistanceBlocks<float>&, Heaps<float>, const Parallel&, void*);
template void rank_all(const DistanceBlocks<double>&, Heaps<double>, const Parallel&, void*);

}  // namespace ow
