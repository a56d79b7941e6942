// NearestNeighbors: what CDist and then a stable TopK give, without the [M, K] matrix.

#include <optional>

#include "nodes/distance/index.h"
#include "runtime/pool.h"

namespace ow {
namespace {

constexpr int64_t kMostPanelBytes = 4 << 20;

class NearestNeighbors final : public DistanceNode {
 public:
  explicit NearestNeighbors(const Attributes& attributes)
      : DistanceNode(attributes, "knn"), attributes_(attributes), k_(*attributes.integer("k")) {}

  // Many points become an index. A few are kept packed beside the input, which one query reads.
  std::vector<size_t> absorb(Inputs constants) override {
    const Tensor& given = constants[1];
    if (!given.present() || given.shape.rank() != 2 || given.bytes() == 0) return {};
    const Points points = Points::of(given);
    if (PointIndex::uses_codes(settings_.metric, points, k_)) {
      index_ =
          PointIndex(attributes_, points.dtype, points.features).extended(points, PoolParallel(1));
      index_->share();
      return {1};
    }
    if (given.bytes() > kMostPanelBytes) return {};
    if (points.dtype == DType::f32) panels_ = DistanceBlocks<float>::pack_all(settings_, points);
    if (points.dtype == DType::f64) panels_ = DistanceBlocks<double>::pack_all(settings_, points);
    return {};
  }

  void infer(Inputs inputs, Outputs outputs) const override {
    Search::check(
        inputs[0].shape,
        index_ ? Shape{index_->points().count, index_->points().features} : inputs[1].shape, k_);
    outputs[0].shape = outputs[1].shape = {inputs[0].shape[0], k_};
  }

  size_t workspace(Inputs inputs, const Parallel& parallel) const override {
    if (index_) return index_->workspace(Points::of(inputs[0]), k_, parallel);
    return search_of(inputs).workspace(parallel);
  }

  void run(const Call& call) const override {
    void* const values = call.outputs[0].data;
    int64_t* const indices = call.outputs[1].as<int64_t>();
    if (index_) {
      index_->search(Points::of(call.inputs[0]), k_, values, indices, call.parallel,
                     call.workspace);
    } else {
      search_of(call.inputs).run(values, indices, call.parallel, call.workspace);
    }
  }

 private:
  Search search_of(Inputs inputs) const {
    const bool packed = inputs[0].dtype == inputs[1].dtype;
    return {settings_,
            Points::of(inputs[0]),
            Points::of(inputs[1]),
            k_,
            {.panels = packed ? panels_.data() : nullptr}};
  }

  Attributes attributes_;
  int64_t k_;
  std::optional<PointIndex> index_;
  Buffer panels_;
};

NodeType knn_type() {
  NodeType type = distance_type("NearestNeighbors", "knn", "euclidean", {DType::i64});
  type.outputs = {{"Distances", "nearest first (or the largest products), as [M, k]"},
                  {"Indices", "rows of B, the lower one first in a tie, as [M, k]"}};
  type.attributes.insert(type.attributes.begin(),
                         AttributeSpec::required("k", int64_t{1}, "how many neighbours"));
  type.create = create<NearestNeighbors>;
  return type;
}

const NodeRegistration knn_node(knn_type()), knn_for_arrays(mixed_twin(knn_type()));

}  // namespace
}  // namespace ow
