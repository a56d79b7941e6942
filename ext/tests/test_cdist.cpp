// CDist against a naive reference in higher precision, on every usable ISA.

#include <limits>

#include "nodes/distance/blocks.h"
#include "tests/distance_support.h"

namespace ow::test {
namespace {

// Emulators are slow at long double, so float32 is spared it.
template <class T>
using Wider = std::conditional_t<sizeof(T) == 4, double, long double>;

template <class T>
Wider<T> reference(const MetricCase& metric, const T* a, const T* b, int64_t features) {
  using Wide = Wider<T>;
  const auto sum = [&](const auto& term) {
    Wide total = 0;
    for (int64_t n = 0; n < features; ++n) total += term(a[n], b[n]);
    return total;
  };
  if (metric.name == "cosine") {
    const Wide a_length = std::sqrt(sum([](Wide x, Wide) { return x * x; }));
    const Wide b_length = std::sqrt(sum([](Wide, Wide y) { return y * y; }));
    return sum([&](Wide x, Wide y) {
             const Wide gap = x / a_length - y / b_length;
             return gap * gap;
           }) /
           2;
  }
  if (metric.name == "cityblock") return sum([](Wide x, Wide y) { return std::abs(x - y); });
  if (metric.name != "minkowski") {
    const Wide squares = sum([](Wide x, Wide y) { return (x - y) * (x - y); });
    return metric.name == "euclidean" ? std::sqrt(squares) : squares;
  }
  if (std::isinf(metric.p)) {
    Wide largest = 0;
    for (int64_t n = 0; n < features; ++n) {
      const Wide gap = std::abs(Wide{a[n]} - b[n]);
      if (gap > largest || std::isnan(gap)) largest = gap;
    }
    return largest;
  }
  const Wide p = metric.p;
  const auto power = [&](Wide x, Wide y) {
    const Wide gap = std::abs(x - y);  // pow takes most of an emulator's time
    return p == 3 ? gap * gap * gap : p == 1.5 ? gap * std::sqrt(gap) : std::pow(gap, p);
  };
  return std::pow(sum(power), 1 / p);
}

template <class T>
double tolerance(const MetricCase& metric, int64_t features, double truth) {
  const double eps = std::numeric_limits<T>::epsilon(), relative = (features + 2) * eps;
  // Each coordinate of a unit row is off by a rounding or two, which a short chord magnifies.
  if (metric.name == "cosine")
    return relative * (2 * truth + relative) + 4 * eps * std::sqrt(truth);
  if (metric.name != "minkowski" || truth == 0) return relative * truth;
  // The exponent 1/p is itself rounded to a double.
  return (relative / std::min(metric.p, 1.0) + std::abs(std::log(truth)) * 0x1p-53) * truth;
}

template <class T>
void check_value(Isa isa, const MetricCase& metric, const Points<T>& a, const Points<T>& b,
                 int64_t i, T got, Wider<T> truth) {
  const int64_t k = b.shape[0], n = a.shape[1];
  const bool exact = std::isinf(T(truth)) || std::equal(a[i / k], a[i / k] + n, b[i % k]);
  const bool right = std::isnan(truth) ? std::isnan(got)
                     : exact           ? got == T(truth)
                                       : std::abs(got - truth) <= tolerance<T>(metric, n, truth);
  OW_CHECK(right && (std::isnan(got) || !std::signbit(got)), "%s at %lld: %.17g, not %.17g",
           describe(isa, metric, a, b).c_str(), static_cast<long long>(i), got,
           static_cast<double>(truth));
}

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

// By the expansion, whether or not this CPU would take it, in that many parts each way. Empty if
// the data do not suit it.
template <class T>
std::vector<T> expanded(const Attributes& attributes, const Tensor& a, const Tensor& b, int parts) {
  DistanceSettings settings(attributes, "cdist");
  settings.may_expand = true;
  DistanceBlocks<T> blocks(settings, ow::Points::of(a), ow::Points::of(b));
  if (!blocks.try_expansion()) return {};
  std::vector<T> matrix(blocks.rows() * blocks.columns(), -1);
  for (int part = 0; part < parts * parts; ++part) {
    blocks.write(share(blocks.rows(), blocks.row_step(), parts, part / parts),
                 share(blocks.columns(), blocks.column_step(), parts, part % parts), matrix.data());
  }
  return matrix;
}

// Checks every `step`-th distance, and all those of A's first two rows, which are not sampled.
template <class T>
void check_expansion(Isa isa, const MetricCase& metric, const Points<T>& a, const Points<T>& b,
                     int step = 7) {
  const Attributes plain = attributes_of(isa, metric);
  const std::vector<T> whole = expanded<T>(plain, a, b, 1);
  OW_CHECK(!whole.empty(), "%s", describe(isa, metric, a, b).c_str());
  const int64_t k = b.shape[0];
  for (int64_t i = 0; i < std::ssize(whole); i += i < 2 * k ? 1 : step)
    check_value(isa, metric, a, b, i, whole[i], reference(metric, a[i / k], b[i % k], a.shape[1]));
  if (metric.name != "euclidean") return;
  const std::vector<T> cut = expanded<T>(tuned<T>(plain, "cdist", "block_size", 1 << 10), a, b, 2);
  OW_CHECK(
      cut.size() == whole.size() && !std::memcmp(cut.data(), whole.data(), cut.size() * sizeof(T)),
      "%s in parts", describe(isa, metric, a, b).c_str());
}

// Rows of B close in on A's first two, from far off to equal. The second row's features are all
// alike, so that the roundings of its sums go one way.
template <class T>
void approach(const Points<T>& a, const Points<T>& b, double centre) {
  const int64_t n = a.shape[1];
  const T vast = 10.7 / std::numeric_limits<T>::epsilon();  // so that centring changes nothing
  std::fill_n(a[1], n, vast);
  for (int j = 0; j < 44; ++j) {
    const double gap = j < 42 ? std::pow(0.7, j / 2 + std::max(0, j - 24)) : 0;
    T* row = b[j / 4 * 8 + j % 4];  // between the sampled ones
    for (int64_t i = 0; i < n; ++i) row[i] = a[j % 2][i] + gap * (j % 2 ? -vast : row[i] - centre);
  }
}

template <class T>
void expansion_keeps_the_bound(Isa isa) {
  for (const auto& [size, centre] :
       {std::pair{Size{131, 129, 32}, 0.0}, {{130, 127, 45}, 8192.0}}) {
    const Points<T> a(size.m, size.n, centre), b(size.k, size.n, centre);
    approach(a, b, centre);
    for (const char* name : {"sqeuclidean", "euclidean", "cosine"})
      check_expansion(isa, {name}, a, b);
  }
  // Two passes over the features. Emulators take long for them.
  if (sizeof(T) == 4) {
    const Points<T> a(129, 1030), b(128, 1030);
    approach(a, b, 0);
    check_expansion(isa, {"sqeuclidean"}, a, b, 61);
  }
}

template <class T>
void expansion_on_odd_data(Isa isa) {
  using Limits = std::numeric_limits<T>;
  const Attributes attributes = attributes_of(isa, {"sqeuclidean"});
  const Points<T> a(128, 33), b(128, 33);
  // The squares of two of these overflow, and those of their differences do not.
  const T huge = std::sqrt(Limits::max());
  a[0][0] = b[0][0] = Limits::infinity(), b[1][32] = Limits::quiet_NaN();
  a[1][5] = 1.01 * huge, b[2][5] = 0.2 * huge, b[3][5] = 1.02 * huge;
  for (int j = 4; j < 128; ++j) b[j][5] = 0;
  if (std::numeric_limits<Wider<T>>::max_exponent > Limits::max_exponent)
    check_expansion(isa, {"sqeuclidean"}, a, b);

  const Points<T> whole(128, 33, 1000, 100);
  for (T& x : whole.values()) x = std::round(x);
  const std::vector<T> exact = expanded<T>(attributes, whole, whole, 1);
  OW_CHECK(!exact.empty(), "%s", name_of(isa));
  for (int64_t i = 0; i < std::ssize(exact); i += 5)
    OW_CHECK(exact[i] == reference({"sqeuclidean"}, whole[i / 128], whole[i % 128], 33), "%s",
             name_of(isa));

  const Points<T> points(128, 33);
  const std::vector<T> square = expanded<T>(attributes, points, points, 1);
  OW_CHECK(!square.empty(), "%s", name_of(isa));
  for (int64_t i = 0; i < std::ssize(square); ++i)
    OW_CHECK(square[i] == square[i % 128 * 128 + i / 128], "%s is symmetric", name_of(isa));

  for (int j = 0; j < 64; ++j) points[j][0] += 1000;
  OW_CHECK(expanded<T>(attributes, points, points, 1).empty(), "two clusters");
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
    if (isa == Isa::scalar) continue;
    expansion_keeps_the_bound<T>(isa);
    expansion_on_odd_data<T>(isa);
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
