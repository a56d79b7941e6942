// Norms, activations, rotations, caches and relative scores against wider types, at every remainder
// of a vector.
#include "runtime/node.h"
#include "runtime/pool.h"
#include "tests/activations.h"
#include "tests/random.h"

using namespace ow;
using namespace ow::test;
using enum DType;

namespace {

void run(const char* op, Attributes attributes, const std::vector<Tensor>& inputs,
         std::vector<Tensor> outputs) {
  const NodeType& type = node_type(op);
  for (const TuningParameter& parameter : type.tuning) {
    if (parameter.name != std::string("max_workers"))
      attributes.set(parameter.key(), parameter.minimum);
  }
  CheckedNode(type, attributes).run(inputs, outputs, PoolParallel(pick({1, 3})));
}

void check_norm(Target isa, DType dtype, bool centres, int64_t width) {
  const int64_t rows = pick({1, 3});
  const GuardedTensor x(dtype, {2, rows, width}), y(dtype, x.shape), sum(dtype, x.shape);
  const GuardedTensor residual(dtype, {pick({1, 2}), rows, width}), scale(dtype, {width}),
      bias(dtype, {width}), offset(dtype, {width});
  const bool has[] = {coin(), coin(), coin(), coin()}, sums = coin();
  const auto xs = fill(x), scales = fill(scale), biases = fill(bias), residuals = fill(residual);
  const double level = pick({0.0, 1000.0});  // E[x^2] - E[x]^2 would lose every digit
  for (int64_t i = 0; i < width; ++i) set(offset, i, level + 0.125 * (i % 3));
  const auto given = [&](int i, const Tensor& tensor) { return has[i] ? tensor : Tensor(); };
  run(centres ? "LayerNormalization" : "RMSNormalization",
      {{"isa", name_of(isa)}, {"epsilon", 1e-6}},
      {x, given(0, scale), given(1, bias), given(2, residual), given(3, offset)},
      {y, sums ? Tensor(sum) : Tensor(), {}});

  const DType wide = dtype == f64 ? f64 : f32;
  long wrong = 0;
  for (int64_t first = 0; first < x.shape.elements(); first += width) {
    std::vector<double> z(xs.begin() + first, xs.begin() + first + width);
    long double mean = 0, variance = 0;
    for (int64_t i = 0; i < width; ++i) {
      if (has[2]) z[i] = rounded(wide, z[i] + residuals[(first + i) % residuals.size()]);
      if (has[3]) z[i] = rounded(wide, z[i] + get(offset, i));
      if (centres) mean += z[i];
    }
    mean /= width;
    for (double value : z) variance += (value - mean) * (value - mean) / width;
    for (int64_t i = 0; i < width; ++i) {
      const double normal = (z[i] - mean) / sqrtl(variance + 1e-6), factor = has[0] ? scales[i] : 1;
      const double truth = normal * factor + (has[1] ? biases[i] : 0);
      const double bound = 24 * ulp(wide, 1) * (1 + std::fabs(normal)) * std::fabs(factor);
      wrong +=
          !(std::fabs(get(y, first + i) - truth) <= bound + ulp(dtype, std::fabs(truth) + bound));
      wrong += sums && get(sum, first + i) != rounded(dtype, z[i]);
    }
  }
  OW_CHECK(wrong == 0, "norm %s %s %s: %ld wrong", name_of(isa), short_name(dtype),
           x.shape.text().c_str(), wrong);
}

void check_activation(Target isa, DType dtype, const char* name, int64_t width) {
  const GuardedTensor x(dtype, {3, width}), bias(dtype, {width}), y(dtype, x.shape);
  const bool biased = coin();
  const double slope = pick({1.0, 1.75, -0.5});
  const auto xs = fill(x, false, pick({1.0, 12.0, 200.0})), biases = fill(bias);
  run("Activate", {{"isa", name_of(isa)}, {"activation", name}, {"slope", slope}},
      {x, biased ? Tensor(bias) : Tensor()}, {y});
  long wrong = 0;
  for (int64_t i = 0; i < 3 * width; ++i) {
    const auto [truth, error] =
        activated(name, rounded(f32, xs[i] + biased * biases[i % width]), slope);
    wrong += !(std::fabs(get(y, i) - truth) <= error + ulp(dtype, std::fabs(truth) + error) / 2);
  }
  OW_CHECK(wrong == 0, "%s %s %s %s: %ld wrong", name, name_of(isa), short_name(dtype),
           x.shape.text().c_str(), wrong);
}

void check_rotation(Target isa, DType dtype, int64_t half, bool neighbours) {
  const int64_t length = pick({1, 4}), heads = pick({1, 3}), start = pick({0, 5});
  const int64_t span = 2 * half, size = span + pick({0, 0, 3, 20});
  const GuardedTensor x(dtype, {2, length, start + heads * size}), cos(dtype, {length, span}),
      sin(dtype, {2, 1, 1, span}), y(dtype, {2, heads, length, size});
  const auto xs = fill(x), cosines = fill(cos), sines = fill(sin);
  run("Rotate",
      {{"isa", name_of(isa)},
       {"x_axes", "blw"},
       {"x_heads", heads},
       {"x_start", start},
       {"span", size == span ? 0 : span},
       {"neighbours", int64_t{neighbours}}},
      {x, cos, sin}, {y});
  long wrong = 0;
  for (int64_t i = 0; i < y.shape.elements(); ++i) {
    const int64_t at = i % size, token = i / size % length, head = i / size / length % heads,
                  batch = i / size / length / heads;
    const double* row = &xs[(batch * length + token) * x.shape.back() + start + head * size];
    if (at >= span) {
      wrong += get(y, i) != row[at];
      continue;
    }
    const int64_t partner = neighbours ? at ^ 1 : (at + half) % span;
    const double straight = row[at] * cosines[token * span + at];
    const double turned = (partner > at ? -1 : 1) * row[partner] * sines[batch * span + at];
    const double error = ulp(f32, std::fabs(straight) + std::fabs(turned)),
                 truth = straight + turned;
    wrong += !(std::fabs(get(y, i) - truth) <= error + ulp(dtype, std::fabs(truth) + error) / 2);
  }
  OW_CHECK(wrong == 0, "rotation %s %s %s: %ld wrong", name_of(isa), short_name(dtype),
           y.shape.text().c_str(), wrong);
}

void check_appending(int64_t kept, int64_t size) {
  const int64_t heads = pick({1, 3}), added = pick({1, 2}), length = kept + added;
  const GuardedTensor past(f32, {2, heads, kept, size}), x(f32, {2, added, heads * size}),
      y(f32, {2, heads, length, size});
  const auto olds = fill(past), news = fill(x);
  run("AppendHeads", {{"x_axes", "blw"}, {"x_heads", heads}}, {past, x}, {y});
  long wrong = 0;
  for (int64_t i = 0; i < y.shape.elements(); ++i) {
    const int64_t at = i % size, token = i / size % length, head = i / size / length;
    const int64_t row = (head / heads * added + token - kept) * heads + head % heads;
    wrong += get(y, i) !=
             (token < kept ? olds[(head * kept + token) * size + at] : news[row * size + at]);
  }
  OW_CHECK(wrong == 0, "appending %s: %ld wrong", y.shape.text().c_str(), wrong);
}

// The queries or the keys, in two heads, with their table and index.
struct RelativeSide {
  int64_t size, rows, others;
  GuardedTensor tokens, table, index;
  std::vector<double> xs = fill(tokens), entries = fill(table);

  RelativeSide(int64_t length, int64_t other_length, int64_t head_size)
      : size(head_size),
        rows(pick({1, 33, 70})),
        others(other_length),
        tokens(f32, {1, 2, length, size}),
        table(f32, {2, rows, size}),
        index(i64, {length, others}) {
    const bool by_distance = coin();
    for (int64_t i = 0; i < length * others; ++i) {
      const int64_t bucket = std::clamp<int64_t>(rows / 2 + i / others - i % others, 0, rows - 1);
      index.as<int64_t>()[i] = by_distance ? bucket : int64_t(generator() % (2 * rows)) - rows;
    }
  }

  void add(int64_t head, int64_t own, int64_t other, double& sum, double& sizes) const {
    const int64_t row = (index.as<int64_t>()[own * others + other] + rows) % rows;
    for (int64_t k = 0; k < size; ++k) {
      const double term =
          xs[(head * tokens.shape[2] + own) * size + k] * entries[(head * rows + row) * size + k];
      sum += term, sizes += std::fabs(term);
    }
  }
};

void check_relative_scores(Target isa, int64_t keys) {
  const int64_t queries = pick({1, 17, 45}), size = pick({1, 19});
  const RelativeSide q(queries, keys, size), k(keys, queries, size);
  const GuardedTensor y(f32, {1, 2, queries, keys});
  run("RelativeScores", {{"isa", name_of(isa)}},
      {q.tokens, q.table, q.index, k.tokens, k.table, k.index, {}}, {y});
  long wrong = 0;
  for (int64_t i = 0; i < y.shape.elements(); ++i) {
    const int64_t key = i % keys, query = i / keys % queries, head = i / keys / queries;
    double truth = 0, sizes = 0;
    q.add(head, query, key, truth, sizes), k.add(head, key, query, truth, sizes);
    wrong += !(std::fabs(get(y, i) - truth) <= (size + 3) * ulp(f32, 1) * sizes);
  }
  OW_CHECK(wrong == 0, "relative scores %s %s: %ld wrong", name_of(isa), y.shape.text().c_str(),
           wrong);
}

}  // namespace

int main() {
  for (int64_t kept : {0, 1, 31, 32, 33, 34, 100})
    check_appending(kept, 64), check_appending(kept, 67);
  for (Target isa : usable_targets()) {
    for (int64_t keys : {1, 2, 15, 16, 33, 43, 90}) check_relative_scores(isa, keys);
    for (DType dtype : {f32, f64, f16, bf16}) {
      for (int64_t width = 1; width < 2100; width += width < 70 ? 1 : 2025) {
        check_norm(isa, dtype, coin(), width);
        if (dtype == f64) continue;
        for (bool neighbours : {false, true}) check_rotation(isa, dtype, width, neighbours);
        for (const char* name : {"gelu", "relu", "gelu_tanh", "silu"})
          check_activation(isa, dtype, name, width);
      }
    }
  }
  return finish();
}
