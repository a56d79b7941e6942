// Gemm and MatMul against sums in float64, on every route and at the edges of every tile.
#include <cstring>

#include "kernels/gemm/gemm.h"
#include "nodes/gemm/methods.h"
#include "runtime/errors.h"
#include "runtime/shared_buffer.h"
#include "tests/gemm_support.h"

using namespace ow;
using namespace ow::test;

namespace {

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
