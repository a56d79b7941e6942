// Crossed float products: their results, and which rows and weights take them.
#include <cstring>

#include "tests/gemm_support.h"

using namespace ow;
using namespace ow::test;

namespace {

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
void check_which_rows_cross(Target isa, Types types, int64_t m, int64_t n, int64_t k,
                            bool addends) {
  Case test{isa, types, "Gemm", {m, k}, {k, n}, {m, n}};
  test.absorb = true;
  const GuardedTensor a(f32, test.a), b(types.b, test.b), y(f32, test.y), plain(f32, test.y);
  const GuardedTensor c(f32, {n}), r(f32, test.y);
  fill(a), fill(b), fill(c), fill(r);
  const std::vector<Tensor> inputs{a, b, addends ? Tensor(c) : Tensor(),
                                   addends ? Tensor(r) : Tensor()};
  // Each tile gets another number of them.
  const auto is_dense = [](int64_t row) { return row % 10 > row % 70 / 10 * 3 / 2; };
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

void check_all(Target isa, Types types) {
  check_crossed(isa, types);
  for (int64_t m : {26, 66}) check_non_finite(isa, types, Layout::absorbed, 300, m, 260);
  if (types.a != f32) return;
  check_which_rows_cross(isa, types, 66, 256, 384, false);
  check_which_rows_cross(isa, types, 253, 256, 310, true);
  check_which_rows_cross(isa, types, 66, 260, 1100, true);
  const int64_t fewest = isa.isa == Isa::avx2 ? 16 : 20;
  const int64_t for_copies = isa.isa == Isa::avx2 ? 48 : 24;
  if (types.b != f32) return check_fewest_rows_to_cross(isa, types.b, 1, 256, for_copies);
  for (double size : {1e-5, 1.0, 1e5}) check_fewest_rows_to_cross(isa, f32, size, 256, fewest);
  check_fewest_rows_to_cross(isa, f32, 1, 32, for_copies);
  check_fewest_rows_to_cross(isa, f32, 1e-9, 256, for_copies);
}

}  // namespace

int main() {
  bool crosses = false;
  for (Target isa : tested_targets()) {
    // With bfloat16 instructions, the types that can be crossed repeat plain AVX-512.
    if (!isa.features.contains({Feature::spare_adders}) ||
        isa.features.contains({Feature::avx512_bf16}))
      continue;
    crosses = true;
    for (Types types : kTypes) {
      if (types.precision[0] == 'e') check_all(isa, types);
    }
  }
  if (crosses) return finish();
  std::puts("SKIPPED: this CPU crosses no products");
}
