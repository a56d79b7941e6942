// CDist against a naive reference in higher precision, on every usable ISA.

#include <limits>

#include "tests/distance_reference.h"

namespace ow::test {
namespace {

template <class T>
void check_values(const MetricCase& metric, const Points<T>& a, const Points<T>& b) {
  const int64_t m = a.shape[0], k = b.shape[0], n = a.shape[1];
  std::vector<Wider<T>> truths(m * k);
  for (int64_t i = 0; i < m * k; ++i) truths[i] = reference(metric, a[i / k], b[i % k], n);
  for (Isa isa : tested_isas()) {
    const Matrix<T> matrix(attributes_of(isa, metric), a, b);
    for (int64_t i = 0; i < m * k; ++i) check_value(isa, metric, a, b, i, matrix[0][i], truths[i]);
  }
}

template <class T>
void check_size(const MetricCase& metric, Size size) {
  check_values<T>(metric, {size.m, size.n}, {size.k, size.n});
}

// The widest vector has 16 lanes, the widest tile 6 rows or 64 columns, the deepest block 1024
// features, or 8192 on the direct path.
template <class T>
void every_edge() {
  const MetricCase squares{"sqeuclidean"};
  for (int64_t m = 0; m <= 19; ++m) {
    for (int64_t k : {0, 1, 2, 3, 5, 9, 17, 65}) {
      for (int64_t n : {2, 19}) check_size<T>(squares, {m, k, n});
    }
  }
  for (int64_t k = 1; k <= 130; ++k) {
    for (Size size : {Size{1, k, 33}, Size{k, 2, 33}, Size{13, k, 3}}) check_size<T>(squares, size);
  }
  for (int64_t n = 1; n <= 66; ++n) {
    for (const MetricCase& metric : kMetrics) {
      if (metric.name == "minkowski" && n > 18) continue;
      for (Size size : {Size{1, 9, n}, Size{17, 1, n}}) check_size<T>(metric, size);
    }
    check_size<T>(squares, {23, 31, n});
  }
  // Roots wait for the next tile: of the same rows, of the next rows, or for the end of a strip.
  for (int64_t n : {4, 5, 6, 7, 8, 12, 13, 24, 25, 48, 49, 257, 1025})
    check_size<T>({"euclidean"}, {41, 131, n});
  for (int64_t n : {1024, 1025}) check_size<T>(squares, {23, 31, n});
  check_size<T>(squares, {1, 49, 8193});
  for (int64_t n : {8192, 8193}) check_size<T>(squares, {3, 2, n});
  for (int64_t k : {2047, 2048, 2049}) check_size<T>(squares, {7, k, 2});
  for (int64_t m : {1019, 1020, 1021, 1024, 1025}) check_size<T>(squares, {m, 9, 2});
  for (const MetricCase& metric : kMetrics) {
    for (int64_t k : {17, 66, 129}) check_size<T>(metric, {37, k, 33});  // with stray columns
    for (Size size : {Size{4, 3, 2}, Size{23, 79, 3}, Size{1, 2, 1025}, Size{2, 1, 8193}})
      check_size<T>(metric, size);
  }
  check_size<T>({"cosine"}, {23, 31, 1025});
}

constexpr Size kBothPaths[] = {{23, 31, 5}, {2, 19, 37}, {19, 2, 37}};

template <class T>
void far_from_the_origin() {
  for (const MetricCase& metric : kMetrics) {
    for (Size size : kBothPaths) {
      const double centre = sizeof(T) == 4 ? 8192 : 1.7e12;
      const Points<T> a(size.m, size.n, centre), b(size.k, size.n, centre);
      std::copy_n(a[1], size.n, b[0]);  // equal rows, which must give exactly 0
      check_values(metric, a, b);
    }
  }
}

template <class T>
void non_finite_values() {
  using Limits = std::numeric_limits<T>;
  for (const MetricCase& metric : kMetrics) {
    for (Size size : kBothPaths) {
      for (T odd : {Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity()}) {
        const Points<T> a(size.m, size.n), b(size.k, size.n);
        a[0][0] = b[0][0] = b[size.k - 1][size.n - 1] = odd;
        std::fill_n(b[1], size.n, 0);
        std::fill_n(a[1], size.n, -0.0);  // has no direction, so its cosine is NaN
        check_values(metric, a, b);
      }
    }
  }
}

// Cosine ignores length, and a Minkowski distance may be in range when its powers are not.
template <class T>
void extreme_magnitudes() {
  using Limits = std::numeric_limits<T>;
  if (std::numeric_limits<Wider<T>>::max_exponent <= Limits::max_exponent) return;
  for (Size size : kBothPaths) {
    for (double spread : {Limits::max() / 1024, Limits::min() * 1024}) {
      const Points<T> a(size.m, size.n, 0, spread), b(size.k, size.n, 0, spread);
      check_values({"cosine"}, a, b);
      check_values({"minkowski", 3}, a, b);
    }
    check_values<T>({"cosine"}, {size.m, size.n, 0, Limits::min() / 64}, {size.k, size.n});
    for (double p : {0.5, 1.0, 2.0, 32.0, 50.0}) {
      check_values<T>({"minkowski", p}, {size.m, size.n, 0, 100}, {size.k, size.n});
    }
  }
}

template <class T>
void same_bits_however_cut(Isa isa, const MetricCase& metric, Size size) {
  const Points<T> a(size.m, size.n), b(size.k, size.n);
  const Attributes plain = attributes_of(isa, metric);
  const Attributes eager = tuned<T>(plain, "cdist", "parallel_threshold", 0);
  const Matrix<T> expected(plain, a, b);
  const auto check = [&](const Attributes& attributes, const Parallel& parallel) {
    const Matrix<T> got(attributes, a, b, parallel);
    OW_CHECK(std::memcmp(got.data, expected.data, got.bytes()) == 0, "%s on %d threads",
             describe(isa, metric, a, b).c_str(), parallel.workers());
  };
  check(eager, PoolParallel(3));
  check(tuned<T>(eager, "cdist", "block_size", 1 << 10), Backwards(7));
  check(tuned<T>(eager, "cdist", "block_size", 256 << 10), Backwards(64));
}

template <class T>
void threads_follow_the_tuning() {
  const Points<T> a(40, 8), b(50, 8);
  const auto workers_at = [&](int64_t threshold, int64_t most) {
    const Backwards parallel(4);
    Matrix<T>(tuned<T>(tuned<T>({}, "cdist", "parallel_threshold", threshold), "cdist",
                       "max_workers", most),
              a, b, parallel);
    return parallel.most_workers_asked;
  };
  OW_CHECK(workers_at(40 * 50 * 8 + 1, 4) == 1, "below the threshold");
  OW_CHECK(workers_at(40 * 50 * 8, 4) == 4, "at the threshold");
  OW_CHECK(workers_at(0, 3) == 3, "capped");
}

template <class T>
void test_type() {
  every_edge<T>();
  far_from_the_origin<T>();
  non_finite_values<T>();
  extreme_magnitudes<T>();
  threads_follow_the_tuning<T>();
  for (Isa isa : tested_isas()) {
    for (const MetricCase& metric : kMetrics) {
      for (Size size : {Size{29, 150, 7}, Size{1, 300, 37}, Size{300, 2, 37}, Size{3, 9, 1100},
                        Size{37, 66, 33}, Size{37, 65, 33}}) {
        same_bits_however_cut<T>(isa, metric, size);
      }
    }
    for (const char* name : {"euclidean", "cosine"})
      same_bits_however_cut<T>(isa, {name}, {25, 70, 1030});
  }
}

void neighbours_of_large_magnitude() {
  const Points<float> a(1, 2, 8192, 0), b(1, 2, 8192, 0);
  b[0][0] = 8193;
  for (Isa isa : tested_isas()) {
    OW_CHECK(Matrix<float>({{"isa", name_of(isa)}}, a, b)[0][0] == 1, "%s", name_of(isa));
  }
}

void refusals() {
  check_refused("CDist", {}, {3}, {2, 3}, "input A must have rank 2");
  check_refused("CDist", {}, {2, 3}, {1, 2, 3}, "input B must have rank 2");
  check_refused("CDist", {}, {2, 3}, {2, 4}, "number of features");
  check_refused("CDist", {}, {2, 0}, {2, 0}, "no features");
  check_refused("CDist", {}, {int64_t{1} << 28, 1}, {int64_t{1} << 28, 1}, "GiB");
  check_refused("CDist", {{"metric", "hamming"}}, {2, 3}, {2, 3}, "manhattan, cosine, minkowski");
  for (double p : {0.0, -1.0, double{NAN}}) {
    check_refused("CDist", {{"metric", "minkowski"}, {"p", p}}, {2, 3}, {2, 3}, "p greater than 0");
  }
  check_refused("CDist", tuned<float>({}, "cdist", "block_size", 0), {2, 3}, {2, 3}, "block_size");
}

}  // namespace
}  // namespace ow::test

int main() {
  using namespace ow::test;
  test_type<float>();
  test_type<double>();
  neighbours_of_large_magnitude();
  refusals();
  return finish();
}
