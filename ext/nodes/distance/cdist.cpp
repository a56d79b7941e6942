// CDist: the distance from every row of A [M, N] to every row of B [K, N].

#include "nodes/distance/blocks.h"

namespace ow {
namespace {

// Several tasks for each worker even out their speeds, unless the tasks become this short.
constexpr double kLeastTaskCycles = 2e5;
constexpr int kTasksPerWorker = 4;

template <class T>
void fill(DistanceBlocks<T> blocks, T* matrix, const Parallel& parallel) {
  blocks.expand_if_faster();
  const int64_t m = blocks.rows(), k = blocks.columns();
  const int workers = blocks.workers(parallel);
  const double cycles = blocks.cycles_per_distance() * m * k;
  double wanted = cycles / kMostTaskCycles;
  if (workers > 1) {
    wanted = std::max(
        wanted, std::clamp<double>(cycles / kLeastTaskCycles, workers, workers * kTasksPerWorker));
  }
  if (wanted <= 1 && m <= blocks.most_written_rows()) return blocks.write({0, m}, {0, k}, matrix);

  // Halving the longer side keeps down both the packing of B and the rereading of A.
  // Where distances are cheap, storing them is the work, and that is fastest in long rows.
  const double column_weight = std::min(1.0, blocks.cycles_per_distance() / 4);
  const int64_t row_steps = divide_up(m, blocks.row_step());
  const int64_t column_steps = divide_up(k, blocks.column_step());
  int64_t down = divide_up(m, blocks.most_written_rows()), across = 1;
  while (down * across < wanted && (down < row_steps || across < column_steps)) {
    if (across < column_steps && (down == row_steps || column_weight * k / across >= m / down)) {
      across = std::min(2 * across, column_steps);
    } else {
      down = std::min(2 * down, row_steps);
    }
  }
  parallel.for_each(down * across, workers, [&](int64_t task) {
    blocks.write(share(m, blocks.row_step(), down, task % down),
                 share(k, blocks.column_step(), across, task / down), matrix);
  });
}

class CDist final : public DistanceNode {
 public:
  explicit CDist(const Attributes& attributes) : DistanceNode(attributes, "cdist") {}

  void infer(Inputs inputs, Outputs outputs) const override {
    check_point_sets(inputs[0].shape, inputs[1].shape);
    outputs[0].shape = {inputs[0].shape[0], inputs[1].shape[0]};
  }

  void run(const Call& call) const override {
    const Points a = Points::of(call.inputs[0]), b = Points::of(call.inputs[1]);
    const Tensor& y = call.outputs[0];
    if (a.count == 0 || b.count == 0) return;
    if (y.dtype == DType::f32) {
      fill<float>({settings_, a, b}, y.as<float>(), call.parallel);
    } else {
      fill<double>({settings_, a, b}, y.as<double>(), call.parallel);
    }
  }
};

NodeType cdist_type() {
  NodeType type = distance_type("CDist", "cdist", "sqeuclidean", {});
  type.outputs = {{"C", "the distances, as [M, K]"}};
  type.create = create<CDist>;
  return type;
}

const NodeRegistration cdist_node(cdist_type()), cdist_for_arrays(mixed_twin(cdist_type()));

}  // namespace
}  // namespace ow
