// Runs a float product, and checks it against sums in float64.
#pragma once

#include <cstring>

#include "runtime/node.h"
#include "runtime/pool.h"
#include "runtime/usage.h"
#include "tests/activations.h"
#include "tests/random.h"
#include "tests/support.h"
#include "tests/uneven_lines.h"

namespace ow::test {

using enum DType;

struct Types {
  DType a, b;
  const char* precision = "exact";
};
inline constexpr Types kTypes[] = {{f32, f32},          {f16, f16},        {bf16, bf16},
                                   {f32, f16},          {f32, bf16},       {f32, f32, "bf16"},
                                   {f32, bf16, "bf16"}, {f32, f16, "bf16"}};

struct Case {
  Target isa;
  Types types;
  const char* op;
  Shape a, b, y;
  std::optional<Shape> c{};
  bool absorb = false, residual = false, gated = false, trans_a = false, trans_b = false;
  std::string activation{};
  double alpha = 1, beta = 1;
  Lines lines = Lines::alike;  // the others need A and B as they are, not transposed
  const char* without = left_out_of(isa);

  bool pairs() const {
    return isa.features.contains({Feature::avx512_bf16}) && types.b != f16 &&
           (types.a == bf16 || types.precision[0] == 'b');
  }
  std::string text() const {
    return std::string(op) + " " + name_of(isa) +
           (isa.features.contains({Feature::amx}) ? "+amx " : " ") + short_name(types.a) +
           a.text() + (trans_a ? "'" : "") + " " + short_name(types.b) + b.text() +
           (trans_b ? "'" : "") + " " + (c ? c->text() : "") + " " + types.precision +
           (absorb ? " absorbed" : "") + " " + activation +
           (!residual ? ""
            : gated   ? " gated"
                      : " residual");
  }
};

// Where element `index` of the first `rank` axes of y lies in the first `own` axes of a shape.
inline int64_t broadcast_index(int64_t index, const Shape& y, size_t rank, const Shape& shape,
                               size_t own) {
  int64_t result = 0;
  for (int64_t stride = 1; own > 0; index /= y[rank], stride *= shape[own]) {
    --own, --rank;
    result += index % y[rank] % shape[own] * stride;
  }
  return result;
}

inline void run(const Case& test, std::vector<Tensor> inputs, const Tensor& y, int threads) {
  Attributes attributes{{"isa", name_of(test.isa)},
                        {"without", test.without},
                        {"precision", test.types.precision},
                        {"activation", test.activation},
                        {"gated", int64_t{test.gated}},
                        {"alpha", test.alpha},
                        {"beta", test.beta},
                        {"transA", int64_t{test.trans_a}},
                        {"transB", int64_t{test.trans_b}}};
  const NodeType& type = node_type(test.op);
  for (const TuningParameter& parameter : type.tuning) {
    if (threads == 1 || parameter.name == std::string("max_workers")) continue;
    if (parameter.minimum == 0 || coin()) attributes.set(parameter.key(), parameter.minimum);
  }
  CheckedNode node(type, attributes);
  if (test.absorb && test.b.rank() == 2) {
    OW_CHECK(node.absorb(inputs) == std::vector<size_t>{1}, "%s", test.text().c_str());
    inputs[1] = {};
  }
  Tensor output;
  node.infer(inputs, {&output, 1});
  OW_CHECK(output.shape == y.shape && output.dtype == y.dtype, "%s", test.text().c_str());
  output.data = y.data;
  std::memset(worker_scratch(), 0xff, 64 << 10);  // NaNs, for whatever reads its padding
  node.run(inputs, {&output, 1}, PoolParallel(threads));
}

inline void check(const Case& test) {
  const GuardedTensor a(test.types.a, test.a), b(test.types.b, test.b),
      c(a.dtype, test.c.value_or(Shape()));
  const GuardedTensor y(a.dtype, test.y), threaded(a.dtype, test.y),
      r(a.dtype, test.residual ? test.y : Shape());
  auto as = fill(a, test.pairs()), bs = fill(b, test.pairs()), cs = fill(c), rs = fill(r);
  if (test.lines != Lines::alike) vary_rows(a, as), vary_columns(b, bs, test.lines);
  if (test.beta == 0) std::memset(c.data, 0xff, c.bytes());
  std::memset(y.data, 0xff, y.bytes());
  const std::string usage =
      test.pairs() ? "gemm.bf16.avx512_bf16" : usage_name("gemm", {b.dtype, {test.isa.isa}});
  const int64_t calls = UsageCounter::snapshot()[usage];
  const std::vector<Tensor> inputs{a, b, test.c ? Tensor(c) : Tensor(),
                                   test.residual ? Tensor(r) : Tensor()};
  run(test, inputs, y, 1);
  run(test, inputs, threaded, pick({2, 3, 5}));
  OW_CHECK(UsageCounter::snapshot()[usage] == calls + 2, "%s", test.text().c_str());
  OW_CHECK(std::memcmp(y.data, threaded.data, y.bytes()) == 0, "%s", test.text().c_str());

  const size_t a_rank = test.a.rank(), b_rank = test.b.rank();
  const size_t batch_rank = test.y.rank() - (a_rank > 1) - (b_rank > 1);
  const int64_t m = a_rank > 1 ? test.y[batch_rank] : 1, n = b_rank > 1 ? test.y.back() : 1;
  const int64_t depth = test.a[a_rank - 1 - (test.trans_a && a_rank > 1)];
  int64_t wrong = 0;
  for (int64_t index = 0; index < test.y.elements(); ++index) {
    const int64_t item = index / (m * n), i = index / n % m, j = index % n;
    const int64_t a_first =
        broadcast_index(item, test.y, batch_rank, test.a, a_rank > 1 ? a_rank - 2 : 0) * m * depth;
    const int64_t b_first =
        broadcast_index(item, test.y, batch_rank, test.b, b_rank > 1 ? b_rank - 2 : 0) * n * depth;
    double sum = 0, size = 0;
    for (int64_t k = 0; k < depth; ++k) {
      const double term = as[a_first + (test.trans_a ? k * m + i : i * depth + k)] *
                          bs[b_first + (test.trans_b ? j * depth + k : k * n + j)];
      sum += term;
      size += std::fabs(term);
    }
    const double bias =
        test.c
            ? test.beta * cs[broadcast_index(index, test.y, test.y.rank(), *test.c, test.c->rank())]
            : 0;
    double truth = test.alpha * sum + bias;
    double bound = 0x1p-23 * ((depth + 2) * std::fabs(test.alpha) * size + std::fabs(bias));
    if (!test.activation.empty()) {
      const Activated result = activated(test.activation, truth);
      truth = result.value;
      bound = 1.13 * bound + result.error;  // 1.13 is GELU's steepest slope
    }
    if (test.residual) {
      truth = test.gated ? truth * rs[index] : truth + rs[index];
      if (test.gated) bound *= std::fabs(rs[index]);
      bound += ulp(f32, std::fabs(truth) + bound) / 2;
    }
    wrong +=
        !(std::fabs(get(y, index) - truth) <= bound + ulp(y.dtype, std::fabs(truth) + bound) / 2);
  }
  OW_CHECK(wrong == 0, "%s: %ld wrong", test.text().c_str(), static_cast<long>(wrong));
}

// A trailing part of the shape, with some dimensions set to 1.
inline Shape broadcastable_to(const Shape& shape) {
  Shape result;
  for (size_t axis = generator() % (shape.rank() + 1); axis < shape.rank(); ++axis) {
    result.push_back(generator() % 3 ? shape[axis] : 1);
  }
  return result;
}

enum class Layout { absorbed, rows, columns };
inline constexpr Layout kLayouts[] = {Layout::absorbed, Layout::rows, Layout::columns};

inline void check_gemm(Target isa, Types types, Layout layout, int64_t m, int64_t n, int64_t k) {
  Case test{isa, types, "Gemm", {m, k}, {k, n}, {m, n}};
  test.absorb = layout == Layout::absorbed;
  test.trans_a = generator() % 4 == 0;
  test.trans_b = test.absorb ? coin() : layout == Layout::columns;
  if (test.trans_a) test.a = {k, m};
  if (test.trans_b) test.b = {n, k};
  test.residual = generator() % 3 == 0, test.gated = coin();
  if (coin()) {
    if (coin()) test.c = Shape{n};
  } else {
    test.c = broadcastable_to(test.y);
    test.alpha = pick({1.0, -0.75});
    test.beta = pick({1.0, 2.5, 0.0});
    test.activation = pick({"", "", "gelu", "gelu", "relu", "gelu_tanh", "silu"});
  }
  check(test);
}

// An infinity or a NaN reaches its own row and column, and through padding no other.
inline void check_non_finite(Target isa, Types types, Layout layout, int64_t k, int64_t m = 3,
                             int64_t n = 19) {
  Case test{isa, types, "Gemm", {m, k}, {k, n}, {m, n}};
  test.absorb = layout == Layout::absorbed;
  test.trans_b = layout == Layout::columns;
  if (test.trans_b) test.b = {n, k};
  const GuardedTensor a(types.a, test.a), b(types.b, test.b), y(types.a, test.y);
  for (int64_t i = 0; i < m * k; ++i) set(a, i, i == 2 * k - 1 ? INFINITY : 1);
  for (int64_t i = 0; i < n * k; ++i) set(b, i, i == n * k - 1 ? NAN : 1);
  run(test, {a, b, {}, {}}, y, 1);
  for (int64_t i = 0; i < m * n; ++i) {
    OW_CHECK(same(get(y, i), i % n == n - 1 ? NAN
                             : i / n == 1   ? INFINITY
                                            : k),
             "%s", test.text().c_str());
  }
}

}  // namespace ow::test
