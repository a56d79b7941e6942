// NearestNeighbors: what CDist and then a stable TopK give, without the [M, K] matrix.

#include <cmath>

#include "nodes/distance/blocks.h"
#include "nodes/distance/heap.h"
#include "runtime/errors.h"

namespace ow {
namespace {

// With fewer queries than this for each worker, the workers share out the points instead.
constexpr int64_t kLeastQueries = 64;
constexpr int64_t kMostSpareNeighbors = 1 << 20;
constexpr double kHeapCycles = 300;  // for one change to a large heap

// One heap for each query, over one slice of the points.
template <class T>
struct Heaps {
  T* distances;
  int64_t* indices;
  int64_t k;

  NeighborHeap<T> of(int64_t query, int64_t size) const {
    return {distances + query * k, indices + query * k, size};
  }
};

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

 private:
  using Limits = std::numeric_limits<T>;

  // No value from this one up comes out below that distance. Ties lose: they have higher indices.
  T before_root(T distance) const {
    return roots_ ? distance * distance * (1 + 2 * Limits::epsilon()) + Limits::min() : distance;
  }

  // No value from this one up comes out as near as `value`. Above infinity, that is NaN.
  T just_above(T value) const {
    const T above = value * (1 + (roots_ ? 8 : 2) * Limits::epsilon()) + Limits::min();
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
  for (int64_t size = heaps.k; size > 1; size -= kRun) {
    parallel.for_each(tasks, workers, [&](int64_t task) {
      const Range part = share(queries, 1, tasks, task);
      for (int64_t query = part.first; query < part.end(); ++query) {
        NeighborHeap<T> heap = heaps.of(query, size);
        while (heap.size() > std::max<int64_t>(1, size - kRun)) heap.retire_top();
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
  const int64_t most = std::min(blocks.columns() / (16 * k), 1 + kMostSpareNeighbors / (m * k));
  return std::clamp<int64_t>(most, 1, workers);
}

template <class T>
size_t spare_bytes(const DistanceBlocks<T>& blocks, int64_t k, const Parallel& parallel) {
  const int64_t spares = slice_count(blocks, k, blocks.workers(parallel)) - 1;
  return spares * blocks.rows() * k * (sizeof(int64_t) + sizeof(T));
}

template <class T>
void search(const DistanceBlocks<T>& blocks, bool roots, Heaps<T> result, const Call& call) {
  const Parallel& parallel = call.parallel;
  const int64_t m = blocks.rows(), points = blocks.columns(), k = result.k;
  const int workers = blocks.workers(parallel);

  const int64_t slices = slice_count(blocks, k, workers);
  int64_t* const spare_indices = static_cast<int64_t*>(call.workspace);
  T* const spare_distances = reinterpret_cast<T*>(spare_indices + (slices - 1) * m * k);
  const auto heaps_of = [&](int64_t slice) -> Heaps<T> {
    if (slice == 0) return result;
    return {&spare_distances[(slice - 1) * m * k], &spare_indices[(slice - 1) * m * k], k};
  };

  // For one query and one block of points. The more a heap has seen, the less it changes.
  const int64_t width = blocks.width();
  const auto cycles_after = [&](int64_t seen) {
    const double changes = std::min(1.0, 2.0 * k / (seen + width));
    return width * (blocks.cycles_per_distance() + changes * kHeapCycles);
  };
  const int64_t most_queries =
      std::min<int64_t>(blocks.most_rows(), 1 + kMostTaskCycles / cycles_after(0));
  const int64_t teams = divide_up(workers, slices);
  const int64_t batches = std::min(divide_up(divide_up(m, most_queries), teams) * teams,
                                   divide_up(m, blocks.row_step()));

  // A heap takes its points in order, so a long search goes in rounds of short tasks.
  for (int64_t done = 0, run; done < divide_up(points, slices); done += run) {
    run = width *
          static_cast<int64_t>(1 + kMostTaskCycles / cycles_after(done) / divide_up(m, batches));
    parallel.for_each(batches * slices, workers, [&](int64_t task) {
      const Range slice = share(points, 1, slices, task % slices);
      const Selector<T> selector(blocks.kernels(), roots, heaps_of(task % slices), slice.first);
      blocks.stream(share(m, blocks.row_step(), batches, task / slices),
                    {slice.first + done, std::min(run, slice.count - done)}, selector);
    });
  }

  for (int64_t slice = 1; slice < slices; ++slice) {
    for (int64_t query = 0; query < m; ++query) {
      NeighborHeap<T> heap = result.of(query, k);
      const NeighborHeap<T> spare = heaps_of(slice).of(query, k);
      for (int64_t slot = 0; slot < k; ++slot) heap.offer(spare[slot], k);
    }
  }
  sort_heaps(result, m, workers, parallel);
}

class NearestNeighbors final : public DistanceNode {
 public:
  explicit NearestNeighbors(const Attributes& attributes)
      : DistanceNode(attributes, "knn"), k_(*attributes.integer("k")) {}

  void infer(Inputs inputs, Outputs outputs) const override {
    check_point_sets(inputs[0].shape, inputs[1].shape);
    const int64_t points = inputs[1].shape[0];
    if (points == 0)
      throw ValueError("input B has no points, so no k is possible; give it at least k rows");
    if (k_ < 1 || k_ > points) {
      throw ValueError("k must be between 1 and " + std::to_string(points) +
                       ", the number of points in input B, not " + std::to_string(k_));
    }
    outputs[0].shape = outputs[1].shape = {inputs[0].shape[0], k_};
  }

  size_t workspace(Inputs inputs, const Parallel& parallel) const override {
    const Tensor &a = inputs[0], &b = inputs[1];
    if (a.shape[0] == 0) return 0;
    return a.dtype == DType::f32 ? spare_bytes<float>({settings_, a, b}, k_, parallel)
                                 : spare_bytes<double>({settings_, a, b}, k_, parallel);
  }

  void run(const Call& call) const override {
    if (call.inputs[0].shape[0] == 0) return;
    call.inputs[0].dtype == DType::f32 ? run_as<float>(call) : run_as<double>(call);
  }

 private:
  template <class T>
  void run_as(const Call& call) const {
    search<T>({settings_, call.inputs[0], call.inputs[1]}, settings_.metric.finish == Finish::root,
              {call.outputs[0].as<T>(), call.outputs[1].as<int64_t>(), k_}, call);
  }

  int64_t k_;
};

NodeType knn_type() {
  NodeType type = distance_type("NearestNeighbors", "knn", "euclidean", {DType::i64});
  type.outputs = {{"Distances", "nearest first, as [M, k]"},
                  {"Indices", "rows of B, the lower one first in a tie, as [M, k]"}};
  type.attributes.insert(type.attributes.begin(),
                         AttributeSpec::required("k", int64_t{1}, "how many neighbours"));
  type.create = create<NearestNeighbors>;
  return type;
}

const NodeRegistration registration(knn_type());

}  // namespace
}  // namespace ow
