// NearestNeighbors: what CDist and then a stable TopK give, without the [M, K] matrix.

#include <cmath>

#include "nodes/distance_blocks.h"
#include "nodes/knn_heap.h"
#include "runtime/errors.h"
#include "runtime/usage.h"

namespace ow {
namespace {

UsageCounter usage("knn");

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

template <class T>
void search(const DistanceBlocks<T>& blocks, bool roots, Heaps<T> result,
            const Parallel& parallel) {
  const int64_t m = blocks.rows(), points = blocks.columns(), k = result.k;
  const int workers = blocks.workers(parallel);

  // Every slice but the first needs spare heaps, and enough points to repay filling them.
  int64_t slices = 1;
  if (m < kLeastQueries * workers) {
    slices = std::min({points / (16 * k), 1 + kMostSpareNeighbors / (m * k), int64_t{workers}});
    slices = std::max<int64_t>(slices, 1);
  }
  std::vector<T> spare_distances((slices - 1) * m * k);
  std::vector<int64_t> spare_indices(spare_distances.size());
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

int64_t checked_k(const Attributes& attributes) {
  const std::optional<int64_t> k = attributes.integer("k");
  if (!k) throw ValueError("attribute 'k' is missing; set it to the number of neighbours");
  return *k;
}

class NearestNeighbors final : public Node {
 public:
  explicit NearestNeighbors(const Attributes& attributes)
      : settings_(attributes, "knn", "euclidean"), k_(checked_k(attributes)) {}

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

  void run(Inputs inputs, Outputs outputs, const Parallel& parallel) const override {
    usage.add(inputs[0].dtype, settings_.isa);
    if (inputs[0].shape[0] == 0) return;
    if (inputs[0].dtype == DType::f32) {
      run_as<float>(inputs, outputs, parallel);
    } else {
      run_as<double>(inputs, outputs, parallel);
    }
  }

 private:
  template <class T>
  void run_as(Inputs inputs, Outputs outputs, const Parallel& parallel) const {
    search<T>({settings_, inputs[0], inputs[1]}, settings_.metric.finish == Finish::root,
              {outputs[0].as<T>(), outputs[1].as<int64_t>(), k_}, parallel);
  }

  DistanceSettings settings_;
  int64_t k_;
};

const NodeRegistration registration({
    .name = "NearestNeighbors",
    .inputs = {"A", "B"},
    .required_inputs = 2,
    .signatures = {{{DType::f32, DType::f32}, {DType::f32, DType::i64}},
                   {{DType::f64, DType::f64}, {DType::f64, DType::i64}}},
    .attributes = {"metric", "p", "k"},
    .tuning = distance_parameters("knn"),
    .create = [](const Attributes& attributes) -> std::unique_ptr<Node> {
      return std::make_unique<NearestNeighbors>(attributes);
    },
});

}  // namespace
}  // namespace ow
