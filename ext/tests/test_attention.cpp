// Attention against float64, at the edges of its blocks and under every kind of mask.
#include <cfloat>
#include <deque>

#include "runtime/broadcast.h"
#include "runtime/node.h"
#include "runtime/pool.h"
#include "tests/random.h"

using namespace ow;
using namespace ow::test;
using enum DType;

namespace {

struct Case {
  Target isa;
  DType dtype;
  bool rounds;
  int64_t queries, keys, size, value_size;
  int64_t heads = pick({1, 2}), key_heads = pick<int64_t>({1, heads});
  std::string causal = pick({"", "", "first", "last"});
  bool biased = generator() % 4 == 0, kept = generator() % 3 == 0, masked = coin();
  double hidden = pick<double>({-INFINITY, -FLT_MAX, -10000});
  double cap = pick<double>({0, 0, 0, 0.75, 50});

  Shape plane() const {
    return {pick<int64_t>({1, heads}), pick<int64_t>({1, queries}),
            pick<int64_t>({1, keys, keys, keys})};
  }
};

double at(const Tensor& plane, int64_t head, int64_t query, int64_t key) {
  const Shape strides = broadcast_strides(plane.shape, 3);
  const int64_t index = head * strides[0] + query * strides[1] + key * strides[2];
  return plane.dtype == boolean ? plane.as<uint8_t>()[index] : get(plane, index);
}

// In runs, so that whole blocks of keys are hidden, and now and then a whole row.
template <class Hide>
void hide_runs(const Shape& shape, const Hide& hide) {
  const int64_t first = generator() % (shape.back() + 1), end = first + pick({3, 70, 200});
  for (int64_t i = 0; i < shape.elements(); ++i) {
    const int64_t key = i % shape.back();
    hide(i, (key >= first && key < end) || generator() % 64 == 0 || i / shape.back() % 29 == 28);
  }
}

void check(const Case& c) {
  // The heads lie side by side in the queries and the result, and apart in the rest.
  const GuardedTensor q(c.dtype, {c.queries, c.heads * c.size}),
      k(c.dtype, {c.key_heads, c.keys, c.size}), v(c.dtype, {c.key_heads, c.keys, c.value_size});
  const GuardedTensor y(c.dtype, {c.queries, c.heads * c.value_size}), threaded(c.dtype, y.shape);
  const GuardedTensor bias(f32, c.plane()), keep(boolean, c.plane()), mask(f32, c.plane());
  const auto qs = fill(q, false, 2), ks = fill(k, false, 2), vs = fill(v);
  fill(bias, false, 3);
  hide_runs(keep.shape, [&](int64_t i, bool hide) { keep.as<uint8_t>()[i] = !hide; });
  hide_runs(mask.shape, [&](int64_t i, bool hide) { set(mask, i, hide ? c.hidden : 0); });

  Attributes attributes{{"isa", name_of(c.isa)}, {"precision", c.rounds ? "bf16" : "exact"},
                        {"by_size", int64_t{1}}, {"softcap", c.cap},
                        {"causal", c.causal},    {"fill", c.hidden},
                        {"q_axes", "lw"},        {"q_heads", c.heads},
                        {"k_axes", "hld"},       {"v_axes", "hld"},
                        {"y_axes", "lw"},        {"without", left_out_of(c.isa)}};
  const NodeType& type = node_type("Attention");
  for (const TuningParameter& parameter : type.tuning) {
    if (parameter.name != std::string("max_workers"))
      attributes.set(parameter.key(), parameter.minimum);
  }
  const auto given = [](bool has, const Tensor& tensor) { return has ? tensor : Tensor(); };
  const std::vector<Tensor> inputs{
      q, k, v, given(c.biased, bias), given(c.kept, keep), given(c.masked, mask), {}};
  const GuardedTensor range(f32, {2});
  for (Tensor output : {Tensor(y), Tensor(threaded)}) {
    const bool ranged = output.dtype == f32 && output.data != y.data;
    std::vector<Tensor> outputs{output, given(ranged, range)};
    std::memset(worker_scratch(), 0xff, 256 << 10);  // NaNs, for whatever reads its padding
    CheckedNode(type, attributes).run(inputs, outputs, PoolParallel(output.data == y.data ? 1 : 3));
  }
  double below = 0, above = 0;
  for (int64_t i = 0; y.dtype == f32 && i < y.shape.elements(); ++i)
    below = std::fmax(below, -get(y, i)), above = std::fmax(above, get(y, i));
  OW_CHECK(get(range, 0) == below && get(range, 1) == above, "range on %s", name_of(c.isa));

  const double unit = c.rounds ? 0x1p-7 : 0x1p-23, scale = 1 / std::sqrt(double(c.size));
  long wrong = 0;
  for (int64_t row = 0; row < c.queries * c.heads; ++row) {
    const int64_t query = row / c.heads, head = row % c.heads, own = head % c.key_heads * c.keys;
    const int64_t last =
        c.causal.empty() ? c.keys : query + (c.causal == "last") * (c.keys - c.queries);
    std::vector<double> weights(c.keys, -INFINITY);
    double top = -INFINITY, total = 0;
    for (int64_t key = 0; key < c.keys && key <= last; ++key) {
      double score = 0;
      for (int64_t i = 0; i < c.size; ++i)
        score += scale * qs[row * c.size + i] * ks[(own + key) * c.size + i];
      if (c.cap != 0) score = c.cap * std::tanh(score / c.cap);
      if (c.biased) score += at(bias, head, query, key);
      if (c.kept && !at(keep, head, query, key)) score = c.hidden;
      if (c.masked) score += at(mask, head, query, key);
      top = std::max(top, weights[key] = score < -1e30 ? rounded(f32, score) : score);
    }
    for (double& weight : weights) total += weight = std::exp(weight - top);
    for (double& weight : weights) weight /= total;
    // The values are at most 1. Scores near -10000 are rounded to a thousandth.
    const double bound = (c.rounds ? 3 : 40) * unit + (top < -1e30 ? 0 : 2 * ulp(f32, top));
    for (int64_t i = 0; i < c.value_size; ++i) {
      double truth = 0;
      for (int64_t key = 0; key < c.keys; ++key)
        truth += weights[key] * vs[(own + key) * c.value_size + i];
      const double got = get(y, row * c.value_size + i);
      wrong += !(same(got, truth) || std::fabs(got - truth) <= bound + ulp(c.dtype, truth));
      wrong += !same(got, get(threaded, row * c.value_size + i));
    }
  }
  OW_CHECK(wrong == 0, "%s %s Q %s V %s causal '%s' masks %d%d%d at %g: %ld wrong", name_of(c.isa),
           short_name(c.dtype), q.shape.text().c_str(), v.shape.text().c_str(), c.causal.c_str(),
           c.biased, c.kept, c.masked, c.hidden, wrong);
}

// A twin reads or writes bfloat16, and must give what rounding by hand gives.
void check_twins(Target isa, const std::string& op, const std::vector<Shape>& shapes,
                 size_t narrow) {
  const Attributes attributes =
      narrow
          ? Attributes{{"isa", name_of(isa)}, {"precision", "bf16"}, {"without", left_out_of(isa)}}
          : Attributes{{"isa", name_of(isa)}};
  std::deque<GuardedTensor> tensors;
  std::vector<Tensor> wide(node_type(op).inputs.size()), half = wide;
  for (size_t i = 0; i < shapes.size(); ++i) {
    const auto values = fill(half[i] = tensors.emplace_back(i < narrow ? bf16 : f32, shapes[i]));
    wide[i] = tensors.emplace_back(f32, shapes[i]);
    for (size_t at = 0; at < values.size(); ++at) set(wide[i], at, values[at]);
  }
  const auto result = [&](const std::string& suffix) {
    const CheckedNode node(node_type(op + suffix), attributes);
    const std::vector<Tensor>& inputs = suffix.starts_with("_in") ? half : wide;
    std::vector<Tensor> outputs(node.type().outputs.size());
    node.infer(inputs, outputs);
    const Tensor y = tensors.emplace_back(outputs[0].dtype, outputs[0].shape);
    outputs.assign(outputs.size(), Tensor());
    outputs[0] = y;
    node.run(inputs, outputs, PoolParallel(1));
    return y;
  };
  const Tensor plain = result("");
  for (const std::string suffix : {"_in", "_out", "_in_out"}) {
    if (narrow == 0 && suffix != "_out") continue;
    const Tensor y = result(suffix);
    long wrong = y.dtype != (suffix == "_in" ? f32 : bf16);
    for (int64_t i = 0; i < y.shape.elements(); ++i)
      wrong += get(y, i) != rounded(y.dtype, get(plain, i));
    OW_CHECK(wrong == 0, "%s%s: %ld wrong", op.c_str(), suffix.c_str(), wrong);
  }
}

}  // namespace

int main() {
  for (Target isa : tested_targets()) {
    const bool pairs = isa.features.contains({Feature::avx512_bf16});
    const auto dtype = [] { return pick({f32, f32, f16, bf16}); };
    for (int64_t n = 1; n <= 35; ++n) {
      check({isa, dtype(), pairs, n, pick({1, 7, 65}), pick({3, 16}), pick({5, 32})});
      check({isa, dtype(), pairs, pick({1, 2, 19}), 50 + n, n, 36 - n});
      check(
          {isa, dtype(), pairs, pick({1, 9}), pick({128, 200, 600}), pick({8, 64}), pick({2, 17})});
    }
    // Few queries, and heads that share their keys, around the lengths of streams and spans.
    for (int64_t keys : {131, 263, 264, 279, 528, 559, 2047, 2048, 2049, 2700, 4100}) {
      check({isa, dtype(), pairs, pick({1, 2, 6, 7}), keys, pick({3, 17}), pick({2, 33})});
      check({isa, dtype(), pairs, 1, keys, 5, 4, keys % 2 ? pick({3, 9, 10}) : 16, 1});
    }
    check({isa, f32, pairs, 530, 140, 4, 3});
    check({isa, f32, pairs, 1, 70, 130, 150});
    check({isa, f32, pairs, 9, 3, 3000, 2000});  // more than a worker's scratch holds
    check_twins(isa, "LayerNormalization", {{11, 37}, {37}, {37}, {11, 37}, {37}}, 0);
    check_twins(isa, "RMSNormalization", {{3, 64}, {64}}, 0);
    if (!pairs) continue;
    check_twins(isa, "Attention", {{1, 2, 37, 9}, {1, 2, 70, 9}, {1, 2, 70, 33}, {70}}, 3);
    check_twins(isa, "MatMul", {{21, 35}, {35, 70}, {70}}, 1);
    check_twins(isa, "MatMul", {{41, 35}, {35, 96}, {96}}, 1);
  }
  return finish();
}
