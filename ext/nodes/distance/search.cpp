#include "nodes/distance/search.h"

#include <atomic>
#include <cmath>

#include "nodes/distance/ranking.h"
#include "runtime/errors.h"

namespace ow {
namespace {

// With fewer queries than this for each worker, the workers share out the points instead.
constexpr int64_t kLeastQueries = 64;
constexpr int64_t kMostSpareNeighbors = 1 << 20;
constexpr int64_t kSliceStep = 64;   // whole panels, of codes and of points, on any ISA
constexpr double kHeapCycles = 300;  // for one change to a large heap

template <class T>
class Selector final : public DistanceReader<T> {
 public:
  Selector(const DistanceKernels<T>& kernels, bool roots, Heaps<T> heaps, int64_t first_point)
      : kernels_(kernels), roots_(roots), heaps_(heaps), first_point_(first_point) {}

  void read(Range queries, Range points, const T* values, int64_t stride) const override {
    const int64_t k = heaps_.k, held = std::min(k, points.first - first_point_);
    int32_t positions[kMostBlockColumns];
    for (int64_t query = queries.first; query < queries.end(); ++query, values += stride) {
      NeighborHeap<T> heap = heaps_.of(query, held);
      const auto find = [&](T bound) {
        return kernels_.find_below(values, points.count, bound, positions);
      };
      int found = held == k ? find(before_root(heap[0].distance)) : 0;
      // The first block, or one far nearer than those before it, yields a better bound of its own.
      if (held < k || found > 4 * k + 16) {
        const T bound = just_above(kernels_.bound_smallest(values, points.count, k));
        if (held < k || bound < before_root(heap[0].distance)) found = find(bound);
      }
      for (int i = 0; i < found; ++i) {
        const T value = values[positions[i]];
        heap.offer({roots_ ? std::sqrt(value) : value, points.first + positions[i]}, k);
      }
    }
  }

  T unwanted(int64_t query, int64_t point) const override {
    if (point - first_point_ < heaps_.k) return Limits::quiet_NaN();
    return before_root(heaps_.of(query, heaps_.k)[0].distance);
  }

 private:
  using Limits = std::numeric_limits<T>;

  // No value from this one up comes out below that distance. Ties lose: they have higher indices.
  T before_root(T distance) const {
    return roots_ ? distance * distance * (1 + 2 * Limits::epsilon()) + Limits::min() : distance;
  }

  // No value from this one up comes out as near as `value`. Above infinity, that is NaN.
  T just_above(T value) const {
    const T above =
        value + std::abs(value) * ((roots_ ? 8 : 2) * Limits::epsilon()) + Limits::min();
    return std::isinf(above) ? Limits::quiet_NaN() : above;
  }

  const DistanceKernels<T>& kernels_;
  bool roots_;
  Heaps<T> heaps_;
  int64_t first_point_;
};

template <class T>
void sort_heaps(Heaps<T> heaps, int64_t queries, int workers, const Parallel& parallel) {
  constexpr int64_t kRun = kMostTaskCycles / kHeapCycles;
  const int64_t tasks = std::min(queries, divide_up(queries * heaps.k, kRun * workers) * workers);
  for (int64_t size = heaps.k; size > 0; size -= kRun) {
    parallel.for_each(tasks, workers, [&](int64_t task) {
      const Range part = share(queries, 1, tasks, task);
      for (int64_t query = part.first; query < part.end(); ++query) {
        NeighborHeap<T> heap = heaps.of(query, size);
        if (size <= heap.kFew) heap.retire_few();
        while (heap.size() > std::max<int64_t>(0, size - kRun)) heap.retire_top();
      }
    });
  }
}

// Every slice of the points but the first needs spare heaps, and enough points to repay filling
// them.
template <class T>
int64_t slice_count(const DistanceBlocks<T>& blocks, int64_t k, int workers) {
  const int64_t m = blocks.rows();
  if (m >= kLeastQueries * workers) return 1;
  const int64_t most =
      std::min(blocks.columns() / (16 * k + 2 * kSliceStep), 1 + kMostSpareNeighbors / (m * k));
  return std::clamp<int64_t>(most, 1, workers);
}

// Cuts a search into batches of queries by slices of the points. A heap takes its points in
// order, so a long search goes in rounds of short tasks.
template <class T>
class Rounds {
 public:
  Rounds(const Search& search, const DistanceBlocks<T>& blocks, Heaps<T> result,
         const Parallel& parallel, void* workspace)
      : search_(search),
        blocks_(blocks),
        result_(result),
        parallel_(parallel),
        m_(blocks.rows()),
        k_(result.k),
        workers_(blocks.workers(parallel)),
        slices_(slice_count(blocks, k_, workers_)),
        spare_indices_(static_cast<int64_t*>(workspace)),
        spare_distances_(reinterpret_cast<T*>(spare_indices_ + (slices_ - 1) * m_ * k_)) {}

  bool run() {
    const int64_t longest =
        divide_up(divide_up(blocks_.columns(), kSliceStep), slices_) * kSliceStep;
    bool paid = true;
    for (int64_t done = 0; done < longest;)
      done += search_.coded && paid ? sieve_round(done, longest, paid) : plain_round(done);
    for (int64_t slice = 1; slice < slices_; ++slice) {
      for (int64_t query = 0; query < m_; ++query) {
        NeighborHeap<T> heap = result_.of(query, k_);
        const NeighborHeap<T> spare = heaps_of(slice, 0).of(query, k_);
        for (int64_t slot = 0; slot < k_; ++slot) heap.offer(spare[slot], k_);
      }
    }
    sort_heaps(result_, m_, workers_, parallel_);
    return paid;
  }

 private:
  Heaps<T> heaps_of(int64_t slice, int64_t query) const {
    const int64_t at = (std::max<int64_t>(slice - 1, 0) * m_ + query) * k_;
    if (slice == 0) return {result_.distances + at, result_.indices + at, k_};
    return {spare_distances_ + at, spare_indices_ + at, k_};
  }
  Range slice_of(int64_t slice) const {
    return share(blocks_.columns(), kSliceStep, slices_, slice);
  }
  int64_t batch_count(int64_t most_queries, int64_t step) const {
    const int64_t teams = divide_up(workers_, slices_);
    return std::min(divide_up(divide_up(m_, most_queries), teams) * teams, divide_up(m_, step));
  }

  void scan(Range queries, int64_t slice, int64_t first, int64_t end) const {
    const Selector<T> selector(blocks_.kernels(), blocks_.metric().finish == Finish::root,
                               heaps_of(slice, 0), slice_of(slice).first);
    for (int64_t most = blocks_.most_streamed_rows(), at = queries.first; at < queries.end();
         at += most)
      blocks_.stream({at, std::min(most, queries.end() - at)}, {first, end - first}, selector);
  }

  // These two return how many more points of each slice they have dealt with.
  int64_t plain_round(int64_t done) const {
    // For one query and one block of points. The more a heap has seen, the less it changes.
    const int64_t width = blocks_.width();
    const auto cycles_after = [&](int64_t seen) {
      const double changes = std::min(1.0, 2.0 * k_ / (seen + width));
      return width * (blocks_.cycles_per_distance() + changes * kHeapCycles);
    };
    const int64_t batches = batch_count(
        std::min<int64_t>(blocks_.most_streamed_rows(), 1 + kMostTaskCycles / cycles_after(0)),
        blocks_.row_step());
    const int64_t run = width * static_cast<int64_t>(1 + kMostTaskCycles / cycles_after(done) /
                                                             divide_up(m_, batches));
    parallel_.for_each(batches * slices_, workers_, [&](int64_t task) {
      const Range slice = slice_of(task % slices_);
      scan(share(m_, blocks_.row_step(), batches, task / slices_), task % slices_,
           slice.first + done, std::min(slice.first + done + run, slice.end()));
    });
    return run;
  }

  int64_t sieve_round(int64_t done, int64_t longest, bool& paid) const {
    const CodedPoints& coded = *search_.coded;
    const int64_t step = coded.coder.method().kept.tiles->most_rows;
    const int64_t batches = batch_count(kMostSievedQueries, step), each = divide_up(m_, batches);
    int64_t run = 4 * kMostTaskCycles / (each * sieve_cycles(each, search_.points.features));
    // A plain scan is faster in larger batches, so it is worth finding out early.
    if (done == 0 && batches > 1) run = std::min(run, std::max(longest / 16, 256 * k_));
    run = divide_up(run, kSliceStep) * kSliceStep;
    std::atomic<int64_t> gave_up{0};
    parallel_.for_each(batches * slices_, workers_, [&](int64_t task) {
      const Range queries = share(m_, step, batches, task / slices_),
                  slice = slice_of(task % slices_);
      const int64_t end = std::min(slice.first + done + run, slice.end());
      int64_t first = slice.first + done;
      if (const int64_t last = std::min(end, coded.count); first < last) {
        first = sieve(search_.settings, coded, search_.queries.part(queries), search_.points,
                      {first, last - first}, done, heaps_of(task % slices_, queries.first));
        gave_up += first < last;
      }
      scan(queries, task % slices_, first, end);
    });
    paid = 2 * gave_up <= batches * slices_;
    return run;
  }

  const Search& search_;
  const DistanceBlocks<T>& blocks_;
  Heaps<T> result_;
  const Parallel& parallel_;
  int64_t m_, k_;
  int workers_;
  int64_t slices_;
  int64_t* spare_indices_;
  T* spare_distances_;
};

template <class T>
size_t workspace_of(const Search& search, const Parallel& parallel) {
  const DistanceBlocks<T> blocks(search.settings, search.queries, search.points, search.plan);
  if (ranking_pays(search.k, blocks.columns())) return ranking_bytes(blocks, search.k, parallel);
  const int64_t spares = slice_count(blocks, search.k, blocks.workers(parallel)) - 1;
  return spares * blocks.rows() * search.k * (sizeof(int64_t) + sizeof(T));
}

template <class T>
bool run_as(const Search& search, Heaps<T> result, const Parallel& parallel, void* workspace) {
  DistanceBlocks<T> blocks(search.settings, search.queries, search.points, search.plan);
  blocks.expand_if_faster();
  bool paid = true;
  if (ranking_pays(search.k, blocks.columns())) {
    rank_all(blocks, result, parallel, workspace);
  } else {
    paid = Rounds<T>(search, blocks, result, parallel, workspace).run();
  }
  if (blocks.metric().finish == Finish::negate) {
    for (int64_t i = 0; i < blocks.rows() * search.k; ++i)
      result.distances[i] = 0 - result.distances[i];
  }
  return paid;
}

}  // namespace

void Search::check(const Shape& queries, const Shape& points, int64_t k) {
  check_point_sets(queries, points);
  if (points[0] == 0)
    throw ValueError("input B has no points, so no k is possible; give it at least k rows");
  if (k < 1 || k > points[0]) {
    throw ValueError("k must be between 1 and " + std::to_string(points[0]) +
                     ", the number of points in input B, not " + std::to_string(k));
  }
}

size_t Search::workspace(const Parallel& parallel) const {
  if (queries.count == 0) return 0;
  return dtype() == DType::f32 ? workspace_of<float>(*this, parallel)
                               : workspace_of<double>(*this, parallel);
}

bool Search::run(void* values, int64_t* indices, const Parallel& parallel, void* workspace) const {
  if (queries.count == 0) return true;
  if (dtype() == DType::f32)
    return run_as<float>(*this, {static_cast<float*>(values), indices, k}, parallel, workspace);
  return run_as<double>(*this, {static_cast<double*>(values), indices, k}, parallel, workspace);
}

}  // namespace ow
