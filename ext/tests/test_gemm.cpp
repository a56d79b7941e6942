// Gemm and MatMul against sums in float64, on every route and at the edges of every tile.
#include <cstring>

#include "kernels/gemm/gemm.h"
#include "nodes/gemm/methods.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/pool.h"
#include "runtime/shared_buffer.h"
#include "runtime/usage.h"
#include "tests/activations.h"
#include "tests/random.h"
#include "tests/support.h"
#include "tests/uneven_lines.h"

using namespace ow;
using namespace ow::test;
using enum DType;

namespace {

struct Types {
  DType a, b;
  const char* precision = "exact";
};
constexpr Types kTypes[] = {{f32, f32},          {f16, f16},        {bf16, bf16},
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
int64_t broadcast_index(int64_t index, const Shape& y, size_t rank, const Shape& shape,
                        size_t own) {
  int64_t result = 0;
  for (int64_t stride = 1; own > 0; index /= y[rank], stride *= shape[own]) {
    --own, --rank;
    result += index % y[rank] % shape[own] * stride;
  }
  return result;
}

void run(const Case& test, std::vector<Tensor> inputs, const Tensor& y, int threads) {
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

void check(const Case& test) {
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
Shape broadcastable_to(const Shape& shape) {
  Shape result;
  for (size_t axis = generator() % (shape.rank() + 1); axis < shape.rank(); ++axis) {
    result.push_back(generator() % 3 ? shape[axis] : 1);
  }
  return result;
}

enum class Layout { absorbed, rows, columns };
constexpr Layout kLayouts[] = {Layout::absorbed, Layout::rows, Layout::columns};

void check_gemm(Target isa, Types types, Layout layout, int64_t m, int64_t n, int64_t k) {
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

void check_edges(Target isa, Types types, Layout layout) {
  const gemm::GemmKernels& kernels = gemm::gemm_kernels_for(isa.isa);
  const int64_t tile = gemm::Methods(isa, types.precision[0] == 'b')
                           .find(types.a, types.b)
                           .kept.tiles->most_rows,
                panel = kernels.panel_columns;
  const int64_t strip = gemm::kStripPanels * panel;
  const auto gemm = [&](int64_t m, int64_t n, int64_t k) {
    check_gemm(isa, types, layout, m, n, k);
  };
  for (int64_t m = 0; m <= tile + 2; ++m)
    gemm(m, strip + pick({panel, panel + 1, 3 * panel}), 64 + m);
  for (int64_t n = 0; n <= panel + 1; ++n) gemm(pick({1, 2, 7}), n, pick({5, 67}));
  for (int64_t k = 0; k <= 2 * gemm::kChunkWords + 1; ++k)
    gemm(pick({1, 3, 5}), panel + k % 2, k + pick({0, 0, 64}));
  gemm(3, 5, 0);
  // Several passes along the sum, and several blocks of rows and of columns.
  gemm(pick({1, 4}), strip + panel + 1, 2100 + generator() % 2);
  gemm(52, panel, 1030);
  gemm(400, pick({1, 3, 17}), 65);
  gemm(pick({2, 9}), 600, 140);
}

void check_matmul(Target isa, Types types) {
  Shape batch;
  for (int axes = generator() % 4; axes > 0; --axes)
    batch.push_back(pick({1, 2, 2, 3, 3, 3, 3, 0}));
  const int64_t m = pick({1, 2, 7}), n = pick({1, 3, 16, 33}), k = pick({0, 1, 5, 5, 70});
  Case test{isa, types, "MatMul", broadcastable_to(batch), broadcastable_to(batch), {}};
  const bool a_vector = generator() % 5 == 0, b_vector = generator() % 5 == 0;
  if (a_vector) test.a = {};
  if (b_vector) test.b = {};
  for (size_t back = std::max(test.a.rank(), test.b.rank()); back > 0; --back) {
    const auto dim = [&](const Shape& s) { return back <= s.rank() ? s[s.rank() - back] : 1; };
    test.y.push_back(dim(test.a) == 1 ? dim(test.b) : dim(test.a));
  }
  if (!a_vector) test.a.push_back(m), test.y.push_back(m);
  test.a.push_back(k);
  test.b.push_back(k);
  if (!b_vector) test.b.push_back(n), test.y.push_back(n);
  if (generator() % 4) test.c = broadcastable_to(test.y);
  test.absorb = coin();
  test.activation = pick({"", "", "", "", "gelu", "relu", "gelu_tanh", "silu"});
  test.residual = generator() % 3 == 0, test.gated = coin();
  check(test);

  // Gemm takes the same shapes of A, with transposes and scales.
  if (test.b.rank() != 2) return;
  test.op = "Gemm";
  test.trans_a = coin();
  test.trans_b = coin();
  if (test.trans_a && !a_vector) std::swap(test.a[test.a.rank() - 2], test.a[test.a.rank() - 1]);
  if (test.trans_b) test.b = {n, k};
  test.alpha = pick({1.0, -0.75});
  test.beta = pick({1.0, 2.5, 0.0});
  check(test);
}

// Large enough for AMX to take float32 in pieces.
void check_large(Target isa, Types types) {
  const auto gemm = [&](int64_t m, int64_t n, int64_t k) {
    check_gemm(isa, types, Layout::absorbed, m, n, k);
  };
  for (int i = 0; i < 8; ++i)
    gemm(96 + generator() % 40, pick({128, 160, 161}), 64 + generator() % 40);
  gemm(97, pick({128, 131}), 1030);
  gemm(530, 128, 64);
}

// Large enough to be crossed, in tiles of several heights, and with and without a rest of the
// depth.
void check_crossed(Target isa, Types types) {
  const int64_t fewest = types.b == f32 ? 20 : 24;
  for (int64_t m = fewest; m < fewest + 7; ++m)
    check_gemm(isa, types, Layout::absorbed, m, pick({256, 257, 300}), 288 + generator() % 150);
  // AVX2 waits for more rows where its last band is short, or the weights are copied.
  const bool has_bands = isa.isa == Isa::avx2;
  for (int64_t m : {16, 72, 73, 74, 75, 76}) {
    if (has_bands)
      check_gemm(isa, types, Layout::absorbed, m, pick({256, 257, 300}), 288 + generator() % 150);
  }
  for (int64_t k : {288, 289, 335, 336, 384, 400, 1024, 1030}) {
    const int64_t m = pick({24, 30, 47}) + (has_bands ? 48 : 0), n = pick({256, 270});
    Case test{isa, types, "Gemm", {m, k}, {k, n}, {m, n}};
    test.absorb = true, test.residual = coin();
    test.lines = k == 400 ? Lines::with_holes : k % 32 ? Lines::varied : Lines::mostly_alike;
    if (coin()) test.c = Shape{n};
    check(test);
  }
  check_gemm(isa, types, Layout::absorbed, 270, 256, 384);
}

// Crossing rounds differently, which shows the rows that took it: the dense ones, and no others.
void check_which_rows_cross(Target isa, Types types, int64_t n, int64_t k, bool addends) {
  const int64_t m = 66;
  Case test{isa, types, "Gemm", {m, k}, {k, n}, {m, n}};
  test.absorb = true;
  const GuardedTensor a(f32, test.a), b(types.b, test.b), y(f32, test.y), plain(f32, test.y);
  const GuardedTensor c(f32, {n}), r(f32, test.y);
  fill(a), fill(b), fill(c), fill(r);
  const std::vector<Tensor> inputs{a, b, addends ? Tensor(c) : Tensor(),
                                   addends ? Tensor(r) : Tensor()};
  // Each tile gets another number of them.
  const auto is_dense = [](int64_t row) { return row % 10 > row / 10 * 3 / 2; };
  for (int64_t i = 0; i < m * k; ++i) {
    if (!is_dense(i / k) && i % k % 29 > 1) set(a, i, 0);
  }
  set(a, 5, INFINITY), set(a, 10 * k + 7, NAN);
  run(test, inputs, y, 1);
  test.without = "amx,spare_adders";
  run(test, inputs, plain, 1);
  for (int64_t row = 0; row < m; ++row) {
    const float *own = y.as<float>() + row * n, *other = plain.as<float>() + row * n;
    OW_CHECK(std::equal(own, own + n, other, same) != is_dense(row), "%s, row %d",
             test.text().c_str(), int(row));
  }
}

// Weights that must be scaled or widened first need more rows. Every few columns, one is large.
void check_fewest_rows_to_cross(Target isa, DType weights, double size, int64_t odd_every,
                                int64_t fewest) {
  const int64_t n = 256, k = 384;
  const GuardedTensor b(weights, {k, n});
  fill(b, false, size);
  for (int64_t i = 0; i < k * n; i += odd_every) set(b, i, 50 * get(b, i));
  for (const int64_t m : {fewest - 1, fewest}) {
    Case test{isa, {f32, weights}, "Gemm", {m, k}, {k, n}, {m, n}};
    test.absorb = true;
    const GuardedTensor a(f32, test.a), y(f32, test.y), plain(f32, test.y);
    fill(a);
    run(test, {a, b, {}, {}}, y, 1);
    test.without = "amx,spare_adders";
    run(test, {a, b, {}, {}}, plain, 1);
    const bool crossed = std::memcmp(y.data, plain.data, y.bytes()) != 0;
    OW_CHECK(crossed == (m == fewest), "%s near %g", test.text().c_str(), size);
  }
}

// The general bound is too wide to show that a product of pieces is missing. Here each sum has one
// term, so it must be as near as one rounding and the three products that are left out.
void check_single_terms(Target isa, double a_size, double b_size) {
  const int64_t m = 100, n = 128, k = 128;
  Case test{isa, {f32, f32}, "Gemm", {m, k}, {k, n}, {m, n}};
  test.absorb = true;
  const GuardedTensor a(f32, test.a), b(f32, test.b), y(f32, test.y);
  auto as = fill(a, false, a_size), bs = fill(b, false, b_size);
  // These are off by 3.7 ULP if the largest product of pieces is not added last.
  if (a_size == 1 && b_size == 1)
    set(a, 0, as[0] = -0x1.7b28ccp-1), set(b, 0, bs[0] = 0x1.593502p-1);
  for (int64_t i = 0; i < k * n; ++i) {
    if (i / n != i % n) set(b, i, 0);
  }
  run(test, {a, b, {}, {}}, y, 1);
  long wrong = 0;
  for (int64_t i = 0; i < m * n; ++i) {
    const double truth = as[i] * bs[i % n * (n + 1)];
    wrong += !(std::fabs(get(y, i) - truth) <= 3 * ulp(f32, truth));
  }
  OW_CHECK(wrong == 0, "%s, near %g and %g: %ld wrong", test.text().c_str(), a_size, b_size, wrong);
}

// An infinity or a NaN reaches its own row and column, and through padding no other.
void check_non_finite(Target isa, Types types, Layout layout, int64_t k, int64_t m = 3,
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

void check_refusal(const char* op, const Attributes& attributes, std::vector<Shape> shapes,
                   const char* words) {
  std::vector<Tensor> inputs(4);
  for (size_t i = 0; i < shapes.size(); ++i) inputs[i] = {f32, shapes[i]};
  std::string message;
  try {
    Tensor output;
    CheckedNode(node_type(op), attributes).infer(inputs, {&output, 1});
  } catch (const ValueError& error) {
    message = error.what();
  }
  OW_CHECK(message.find(words) != std::string::npos, "got '%s'", message.c_str());
}

void check_threads_among_many_weights() {
  const GuardedTensor a(f32, {1, 256}), b(f32, {256, 256}), y(f32, {1, 256});
  fill(a), fill(b);
  CheckedNode node(node_type("MatMul"), {});
  std::vector<Tensor> inputs{a, b, {}, {}}, outputs{y};
  node.absorb(inputs);
  inputs[1] = {};
  const auto workers = [&] {
    const Backwards parallel(4);
    node.run(inputs, outputs, parallel);
    return parallel.most_workers_asked;
  };
  OW_CHECK(workers() == 1, "alone, the weights stay in the cache");
  Buffer buffer(8 << 20);
  std::memset(buffer.data(), 0, buffer.bytes());
  auto others = share_equal(std::move(buffer));
  OW_CHECK(workers() == 2, "among many others, they do not");
  others.reset();
  OW_CHECK(workers() == 1, "once those are released");
}

}  // namespace

int main() {
  check_threads_among_many_weights();
  for (Target isa : tested_targets()) {
    for (Types types : kTypes) {
      // The rest repeats another ISA or precision, which a few cases confirm.
      const bool distinct = isa.features.contains({Feature::avx512_bf16})
                                ? Case{isa, types, "", {}, {}, {}}.pairs()
                                : types.precision[0] == 'e';
      for (Layout layout : kLayouts) {
        if (distinct) check_edges(isa, types, layout);
        for (int64_t k : {3, 65}) check_non_finite(isa, types, layout, k);
      }
      for (int i = 0; i < (distinct ? 80 : 10); ++i) check_matmul(isa, types);
      if (distinct && isa.features.contains({Feature::spare_adders}) &&
          !isa.features.contains({Feature::avx512_bf16})) {
        check_crossed(isa, types);
        const int64_t fewest = isa.isa == Isa::avx2 ? 16 : 20;
        const int64_t for_copies = isa.isa == Isa::avx2 ? 48 : 24;
        for (int64_t m : {26, 66}) check_non_finite(isa, types, Layout::absorbed, 300, m, 260);
        if (types.a == f32) check_which_rows_cross(isa, types, 256, 384, false);
        if (types.a == f32) check_which_rows_cross(isa, types, 260, 1100, true);
        if (types.a == f32 && types.b != f32)
          check_fewest_rows_to_cross(isa, types.b, 1, 256, for_copies);
        if (types.a == f32 && types.b == f32) {
          for (double size : {1e-5, 1.0, 1e5})
            check_fewest_rows_to_cross(isa, f32, size, 256, fewest);
          check_fewest_rows_to_cross(isa, f32, 1, 32, for_copies);
          check_fewest_rows_to_cross(isa, f32, 1e-9, 256, for_copies);
        }
      }
      if (!isa.features.contains({Feature::amx})) continue;
      check_large(isa, types);
      check_non_finite(isa, types, Layout::absorbed, 65, 100, 130);
    }
    for (double a_size : {1.0, 1e-20, 1e-39}) {
      for (double b_size : {1.0, 1e-20, 1e30, 1e38})
        check_single_terms(isa, a_size, b_size), check_single_terms(isa, b_size, a_size);
    }
    if (isa.features.contains({Feature::amx}))
      check_gemm(isa, {f32, f32}, Layout::absorbed, 330, 480, 520);
    // Wider than the sums that scratch holds between passes, and a B too large for the cache.
    check_gemm(isa, {f32, f32}, Layout::columns, 384, 400, 257);
    check_gemm(isa, {f32, f32}, Layout::rows, 3, 44001, 25);
  }
  check_refusal("Gemm", {}, {{3, 4}, {2, 4, 5}}, "B has shape [2, 4, 5] but must be a matrix");
  check_refusal("Gemm", {}, {{}, {4, 5}}, "A is a scalar");
  check_refusal("Gemm", {{"transB", int64_t{1}}}, {{2, 3}, {3, 5}}, "transposed, has 5 rows");
  check_refusal("Gemm", {}, {{1, 3}, {3, 5}, {2, 5}}, "C has shape [2, 5]");
  check_refusal("Gemm", {{"activation", "elu"}}, {}, "unknown activation 'elu'");
  check_refusal("Gemm", {}, {{1, 3}, {3, 5}, {5}, {5}}, "R has shape [5]");
  check_refusal("MatMul", {{"precision", "f16"}}, {},
                "unknown precision 'f16'; use one of exact, bf16");
  check_refusal("MatMul", {}, {{3}, {}}, "B is a scalar");
  check_refusal("MatMul", {}, {{3}, {4}}, "has 4 rows");
  check_refusal("MatMul", {}, {{2, 1, 3}, {3, 3, 1}}, "do not broadcast");
  check_refusal("MatMul", {}, {{3}, {3, 5}, {1, 5}}, "C has shape [1, 5]");
  return finish();
}
