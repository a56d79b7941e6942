// Attention: softmax(masked(scale * Q * K^T)) * V for each head, read and written in place.
#include "nodes/attention/layout.h"
#include "nodes/attention/masking.h"
#include "nodes/attention/packing.h"
#include "runtime/buffer.h"
#include "runtime/errors.h"
#include "runtime/schedule.h"

namespace ow::attention {
namespace {

constexpr DType kTypes[] = {DType::f32, DType::f16, DType::bf16};
enum Input { kQ, kK, kV, kMasks, kLive = kMasks + int{kPlanes} };
constexpr const char* kMendings[] = {"", "empty", "nan"};  // in the order of Mending
constexpr int64_t kLargestHead = 1 << 22;

// The elements are scores, for heads of size 32.
RowSchedule::Parameters tuning_of(DType dtype) {
  return RowSchedule::parameters("attention", dtype, 8192, 65536);
}

float cap_of(const Attributes& attributes) {
  const float cap = *attributes.number("softcap");
  if (!std::isfinite(cap) || cap < 0) throw ValueError("softcap must be finite and not negative");
  return cap;
}

struct Geometry {
  View q, k, v;
  Shape scores;  // [batch, heads, queries, keys]; for packed tokens, as if they were not
  int64_t result[4];
};

class Attention final : public Node {
 public:
  explicit Attention(const Attributes& attributes)
      : isa_(attributes.target().isa),
        kernels_(attention_kernels_for(isa_)),
        q_(attributes, "q"),
        k_(attributes, "k"),
        v_(attributes, "v"),
        y_(attributes, "y"),
        masking_(attributes),
        scale_(*attributes.number("scale")),
        cap_(cap_of(attributes)),
        by_size_(*attributes.integer("by_size") != 0),
        grouped_(*attributes.integer("grouped") != 0),
        widens_(*attributes.integer("widens") != 0),
        mending_(static_cast<Mending>(std::ranges::find(kMendings, *attributes.text("mends")) -
                                      kMendings)) {
#ifdef OW_BUILT_AVX512_BF16
    if (attributes.text("precision") == "bf16" && isa_ == Isa::avx512 &&
        attributes.target().features.contains({Feature::avx512_bf16})) {
      paired_ = attributes.target().features.contains({Feature::amx}) ? &avx512_bf16::matrix_blocks
                                                                      : &avx512_bf16::paired_blocks;
    }
#endif
    for (size_t i = 0; i < std::size(kTypes); ++i) {
      schedules_[i] = RowSchedule(attributes, tuning_of(kTypes[i]));
    }
  }

  KernelId kernel(Inputs inputs) const override {
    if (rounds(inputs)) return {DType::bf16, {isa_, {Feature::avx512_bf16}}};
    return {inputs[kQ].dtype, {isa_}};
  }

  void infer(Inputs inputs, Outputs outputs) const override {
    outputs[0].shape = y_.shape_of(geometry(inputs).result);
    outputs[1].shape = {2};
  }

  size_t workspace(Inputs inputs, const Parallel&) const override {
    return inputs[kLive].present() ? Packing::bytes(inputs[kLive].shape) : 0;
  }

  void run(const Call& call) const override {
    const Tensor& y = call.outputs[0];
    Extremes* extremes = call.outputs[1].present() ? new (call.outputs[1].data) Extremes : nullptr;
    if (extremes && y.dtype != DType::f32) throw TypeError("only a float32 result has a Range");
    if (y.shape.elements() == 0) return;
    const Inputs inputs = call.inputs;
    const Geometry g = geometry(inputs);
    const View result = y_.dense_view(g.result);
    const int size = g.q.dims[kSize], value_size = g.v.dims[kSize];
    const int64_t heads = g.scores[1];

    std::optional<Packing> packing;
    if (inputs[kLive].present()) {
      packing.emplace(inputs[kLive], call.workspace);
      if (packing->starts[g.scores[0]] != g.result[kLength]) {
        throw ValueError("Attention: Q does not have one row for each token that Live marks");
      }
    }
    const int64_t queries = packing ? packing->longest : g.scores[2];
    const int64_t keys = packing ? packing->longest : g.scores[3];

    const int64_t together = packing ? 1 : heads_together(g, call.parallel);

    const auto head_at = [&](int64_t batch, int64_t head) {
      const int64_t first = packing ? packing->starts[batch] : 0;
      const auto rows = [&](const Tensor& tensor, const View& view) {
        const int64_t offset = view.start + batch * view.strides[kBatch] +
                               head / (heads / view.dims[kHeads]) * view.strides[kHeads] +
                               first * view.strides[kLength];
        char* data = tensor.as<char>();
        return Rows{data ? data + offset * size_of(tensor.dtype) : data, tensor.dtype,
                    view.strides[kLength]};
      };
      const int64_t own = packing ? packing->starts[batch + 1] - first : 0;
      Head one{rows(inputs[kQ], g.q),
               rows(inputs[kK], g.k),
               rows(inputs[kV], g.v),
               rows(y, result),
               packing ? own : queries,
               packing ? own : keys,
               size,
               value_size,
               static_cast<float>(by_size_ && size ? scale_ / std::sqrt(double(size)) : scale_),
               cap_,
               {},
               mending_,
               extremes};
      const Inputs planes = inputs.subspan(kMasks, kPlanes);
      if (together > 1) {
        one.queries = together;
        one.q.stride = g.q.strides[kHeads], one.y.stride = result.strides[kHeads];
        one.masks = masking_.of_heads(planes, batch, head, keys);
        return one;
      }
      one.masks = masking_.of_head(planes, batch, head, one.queries, one.keys);
      if (packing) one.masks.positions = packing->positions + first;
      return one;
    };

    const Method& blocks = rounds(inputs) ? *paired_ : kernels_.blocks;
    const int64_t items = g.scores[0] * heads / together;
    const int64_t parts =
        parts_of_a_head(items, queries, blocks.most_queries(size, value_size), call.parallel);
    const double effort =
        std::max<double>(queries / parts, 8) * keys * (size + value_size + 64) / 128;
    const RowSchedule& schedule =
        schedules_[std::ranges::find(kTypes, kernel(inputs).dtype) - kTypes];
    schedule.run(items * parts, std::min(effort, 1e9), call.parallel, [&](Range tasks) {
      CachedBuffer large;
      const auto head_of = [&](int64_t task) {
        const int64_t item = task / parts * together;
        return head_at(item / heads, item % heads);
      };
      Head next = head_of(tasks.first);
      for (int64_t task = tasks.first; task < tasks.end(); ++task) {
        Head head = next;
        // Also beyond these tasks, since a lone worker takes the next ones too.
        if (task + 1 < items * parts) next = head_of(task + 1);
        if (next.y.data != head.y.data) head.next = &next;
        const Range part = share(head.queries, kQueryStep, parts, task % parts);
        if (part.count <= 0) continue;
        // A short sequence must get the same bits alone as when it is padded.
        const bool few =
            together > 1 || (head.queries <= kernels_.few_queries && head.keys > head.queries);
        const Method& method = few ? kernels_.rows : blocks;
        void* scratch = worker_scratch();
        if (method.scratch_bytes(size, value_size) > kScratchBytes) {
          if (!large.data()) {
            large = CachedBuffer(std::max(blocks.scratch_bytes(size, value_size),
                                          kernels_.rows.scratch_bytes(size, value_size)));
          }
          scratch = large.data();
        }
        method.attend(head, part.first, part.count, static_cast<float*>(scratch));
      }
    });
  }

 private:
  bool rounds(Inputs inputs) const { return paired_ && inputs[kQ].dtype != DType::f16; }

  // How many heads of a lone query read their shared keys and values at once. It changes no bit.
  int64_t heads_together(const Geometry& g, const Parallel& parallel) const {
    const int64_t heads = g.scores[1], shared = g.k.dims[kHeads];
    if (shared == heads || g.scores[2] != 1 || g.scores[3] <= 1 ||
        masking_.hides_keys_from_a_lone_query() || g.q.dims[kHeads] != heads ||
        g.v.dims[kHeads] != shared) {
      return 1;
    }
    int64_t together =
        std::clamp<int64_t>(g.scores[0] * heads / parallel.workers(), 1, kMostFewQueries);
    while (heads / shared % together != 0) --together;
    return together;
  }

  // Each part packs the keys anew, so heads are cut only as far as the threads need.
  static int64_t parts_of_a_head(int64_t items, int64_t queries, int most,
                                 const Parallel& parallel) {
    const int64_t fewest = std::max<int64_t>(1, divide_up(queries, most));
    if (queries < 4 * kQueryStep || parallel.workers() == 1) return fewest;
    const int64_t wanted = divide_up(4 * parallel.workers(), items);
    return std::max(fewest, std::min(wanted, queries / (2 * kQueryStep)));
  }

  Geometry geometry(Inputs inputs) const {
    Geometry g{
        q_.view(inputs[kQ].shape), k_.view(inputs[kK].shape), v_.view(inputs[kV].shape), {}, {}};
    const auto refuse = [&](const std::string& why) {
      throw ValueError("Q " + inputs[kQ].shape.text() + ", K " + inputs[kK].shape.text() +
                       " and V " + inputs[kV].shape.text() + " do not go together: " + why);
    };
    if (g.q.dims[kSize] != g.k.dims[kSize]) refuse("queries and keys must have the same size");
    if (std::max(g.q.dims[kSize], g.v.dims[kSize]) > kLargestHead)
      refuse("the heads are too large");
    int64_t batch = g.q.dims[kBatch], heads = g.q.dims[kHeads];
    for (const View* view : {&g.k, &g.v}) {
      if (!broadcast_with(batch, view->dims[kBatch])) refuse("their batches differ");
      const int64_t own = view->dims[kHeads];
      if (!(grouped_ && own > 0 && heads % own == 0) && !broadcast_with(heads, own)) {
        refuse("the key and value heads must divide the query heads evenly");
      }
    }
    g.scores = {batch, heads, g.q.dims[kLength], g.k.dims[kLength]};

    const Inputs planes = inputs.subspan(kMasks, kPlanes);
    if (const Tensor& live = inputs[kLive]; live.present()) {
      const int64_t tokens = g.scores[2];
      if (live.shape.rank() != 2 || live.shape[1] > INT32_MAX || batch != 1 ||
          g.scores[3] != tokens || g.v.dims[kLength] != tokens) {
        refuse("packed tokens are a batch of one, with one length, and Live is a matrix");
      }
      g.scores = {live.shape[0], heads, live.shape[1], live.shape[1]};
      Masking::fit(planes, g.scores, false);
      return {g.q, g.k, g.v, g.scores, {1, heads, tokens, g.v.dims[kSize]}};
    }
    Masking::fit(planes, g.scores, widens_);
    if (g.scores[3] != g.v.dims[kLength]) refuse("there must be one value for each key");
    return {g.q, g.k, g.v, g.scores, {g.scores[0], g.scores[1], g.scores[2], g.v.dims[kSize]}};
  }

  Isa isa_;
  const AttentionKernels& kernels_;
  const Method* paired_ = nullptr;
  Layout q_, k_, v_, y_;
  Masking masking_;
  double scale_;
  float cap_;
  bool by_size_, grouped_, widens_;
  Mending mending_;
  RowSchedule schedules_[std::size(kTypes)];
};

NodeType attention_type() {
  NodeType type{
      .name = "Attention",
      .family = "attention",
      .inputs = {{"Q"}, {"K"}, {"V"}},
      .outputs = {{"Y"}, {"Range", "how far Y reaches below and above 0", true}},
      .signatures = {},
      .attributes =
          {{"scale", 1.0, "multiplies the scores"},
           {"by_size", int64_t{0}, "1 divides them by the root of the head size too"},
           {"softcap", 0.0,
            "unless 0, a score s becomes softcap * tanh(s / softcap), before any mask"},
           {"grouped", int64_t{0}, "1 lets runs of query heads share a key head"},
           {"widens", int64_t{0}, "1 lets a mask enlarge the scores as it broadcasts"},
           {"mends",
            "",
            "zeros for a query that sees no key, or for any whose weights are NaN",
            {std::begin(kMendings), std::end(kMendings)}},
           {"precision", "exact", "bf16 lets the products round to bfloat16", {"exact", "bf16"}}},
      .worker_bytes = kScratchBytes,
      .alias = "BlockAttention",
      .narrow_inputs = {kQ, kK, kV},
      .create = create<Attention>};
  const auto extend = [](auto& list, const auto& more) {
    list.insert(list.end(), more.begin(), more.end());
  };
  extend(type.inputs, Masking::ports());
  type.inputs.push_back(
      {"Live", "[batch, length]: the tokens that Q, K and V hold, end to end", true});
  extend(type.attributes, Masking::attributes());
  for (const char* operand : {"q", "k", "v"})
    extend(type.attributes, Layout::attributes(operand, true));
  extend(type.attributes, Layout::attributes("y", false));
  for (DType t : kTypes) {
    type.signatures.push_back({{t, t, t, t, DType::boolean, t, DType::boolean}, {t, DType::f32}});
    extend(type.tuning, tuning_of(t));
  }
  for (DType t : {DType::f16, DType::bf16}) {
    type.signatures.push_back(
        {{t, t, t, DType::f32, DType::boolean, DType::f32, DType::boolean}, {t, DType::f32}});
  }
  return type;
}

const NodeRegistration attention_node(attention_type());

}  // namespace
}  // namespace ow::attention
