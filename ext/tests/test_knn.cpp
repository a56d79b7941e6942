// NearestNeighbors must give the bits of CDist and then a stable sort. test_cdist checks CDist.

#include <limits>
#include <numeric>

#include "tests/distance_support.h"

namespace ow::test {
namespace {

template <class T>
std::vector<int64_t> stable_order(const T* distances, int64_t count) {
  std::vector<int64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](int64_t i, int64_t j) {
    return !std::isnan(distances[i]) && !(distances[i] >= distances[j]);
  });
  return order;
}

template <class T>
void check_search(const MetricCase& metric, const Points<T>& a, const Points<T>& b,
                  std::initializer_list<int64_t> counts) {
  const int64_t m = a.shape[0], points = b.shape[0];
  for (Isa isa : tested_isas()) {
    const Matrix<T> matrix(attributes_of(isa, metric), a, b);
    std::vector<std::vector<int64_t>> orders;
    for (int64_t query = 0; query < m; ++query)
      orders.push_back(stable_order(matrix[query], points));

    for (int64_t k : counts) {
      if (k > points) continue;
      const GuardedTensor distances(kType<T>, {m, k}), indices(DType::i64, {m, k});
      const auto check = [&](Attributes attributes, const Parallel& parallel) {
        attributes.set("k", k);
        run_node("NearestNeighbors", attributes, a, b, {distances, indices}, parallel);
        for (int64_t i = 0; i < m * k; ++i) {
          const int64_t index = orders[i / k][i % k];
          const bool same_bits =
              !std::memcmp(distances.as<T>() + i, matrix[i / k] + index, sizeof(T));
          OW_CHECK(indices.as<int64_t>()[i] == index && same_bits, "%s, k = %d, %d threads, at %d",
                   describe(isa, metric, a, b).c_str(), static_cast<int>(k), parallel.workers(),
                   static_cast<int>(i));
        }
      };
      const Attributes eager = tuned<T>(attributes_of(isa, metric), "knn", "parallel_threshold", 0);
      check(eager, PoolParallel(k % 2 ? 1 : 2));
      check(tuned<T>(eager, "knn", "block_size", 1 << 10), Backwards(5));
    }
  }
}

template <class T>
void every_edge() {
  for (int64_t points = 1; points <= 70; ++points) {
    check_search<T>({"euclidean"}, {1 + points % 14, 3}, {points, 3}, {1, 4, points});
  }
  const Points<T> a(7, 2), b(700, 2);
  check_search({"sqeuclidean"}, a, b, {2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 699});
  for (const MetricCase& metric : kMetrics) {
    for (Size size :
         {Size{0, 5, 2}, Size{1, 500, 37}, Size{13, 200, 3}, Size{40, 2, 19}, Size{2, 9, 1030}}) {
      check_search<T>(metric, {size.m, size.n}, {size.k, size.n}, {2, 5});
    }
  }
  for (const char* name : {"euclidean", "cosine"})
    check_search<T>({name}, {25, 1030}, {70, 1030}, {3});
  check_search<T>({"euclidean"}, {49, 32}, {340, 32}, {3});  // expanded, on some CPUs
  check_search<T>({"euclidean"}, {1100, 2}, {40, 2}, {2});
  check_search<T>({"euclidean"}, {7, 2}, {5000, 2}, {1, 10, 2500});
}

template <class T>
void ties() {
  for (const MetricCase& metric : kMetrics) {
    for (int64_t m : {1, 13}) {
      const Points<T> a(m, 3, 0, 2), b(400, 3, 0, 2);
      for (T& x : a.values()) x = std::round(x);
      for (T& x : b.values()) x = std::round(x);
      check_search(metric, a, b, {1, 6, 40});
    }
  }
  check_search<T>({"euclidean"}, {7, 2, 1, 0}, {300, 2, 1, 0}, {1, 6});
}

// Squares that differ in their last bits share a root, and then the lower index wins.
template <class T>
void ties_after_the_root() {
  const Points<T> a(7, 2, 0, 0), b(600, 2, 1, 0);
  for (int64_t i = 0; i < 600; ++i)
    b[i][1] = std::sqrt((i < 590 ? 1 : 0) * std::numeric_limits<T>::epsilon());
  const Matrix<T> squares({}, a, b), roots({{"metric", "euclidean"}}, a, b);
  OW_CHECK(squares[0][0] > squares[0][599] && roots[0][0] == roots[0][599], "the case is no tie");
  check_search({"euclidean"}, a, b, {1, 2, 10});
}

// Every point is nearer than all before it, at magnitudes whose squares underflow and overflow too.
template <class T>
void approaching_points() {
  using Limits = std::numeric_limits<T>;
  for (T step : {T{1}, std::sqrt(Limits::min()) / 500, std::sqrt(Limits::max()) / 500}) {
    const Points<T> a(7, 1, 0, 0), b(1000, 1);
    for (int64_t i = 0; i < 1000; ++i) b[i][0] = step * (1000 - i);
    check_search({"euclidean"}, a, b, {1, 6, 600});
  }
}

template <class T>
void non_finite_values() {
  using Limits = std::numeric_limits<T>;
  for (const MetricCase& metric : kMetrics) {
    for (int64_t finite_every : {2, 50}) {
      const Points<T> a(7, 2), b(200, 2);
      a[1][1] = Limits::quiet_NaN();
      a[2][0] = Limits::infinity();
      for (int64_t i = 0; i < 200; ++i) {
        if (i % finite_every != 1) b[i][0] = i % 3 ? Limits::quiet_NaN() : Limits::infinity();
      }
      check_search(metric, a, b, {2, 6, 200});
    }
  }
}

void one_query_is_shared_out() {
  const Points<float> a(1, 64), b(40'000, 64);
  const GuardedTensor distances(DType::f32, {1, 3}), indices(DType::i64, {1, 3});
  const Backwards parallel(4);
  run_node("NearestNeighbors", {{"k", 3}}, a, b, {distances, indices}, parallel);
  OW_CHECK(parallel.most_workers_asked == 4 && parallel.tasks >= 4, "%d tasks",
           static_cast<int>(parallel.tasks));
}

void refusals() {
  const char* name = "NearestNeighbors";
  for (int64_t k : {-1, 0, 6}) check_refused(name, {{"k", k}}, {2, 3}, {5, 3}, "between 1 and 5");
  check_refused(name, {}, {2, 3}, {5, 3}, "'k' is missing");
  check_refused(name, {{"k", 1.5}}, {2, 3}, {5, 3}, "must be an integer");
  check_refused(name, {{"k", 1}}, {2, 3}, {0, 3}, "no points");
  check_refused(name, {{"k", 1}}, {2, 3}, {5, 4}, "number of features");
}

template <class T>
void test_type() {
  every_edge<T>();
  ties<T>();
  ties_after_the_root<T>();
  approaching_points<T>();
  non_finite_values<T>();
}

}  // namespace
}  // namespace ow::test

int main() {
  using namespace ow::test;
  test_type<float>();
  test_type<double>();
  // Long enough that both the search and the sort go in several rounds.
  check_search<float>({"euclidean"}, {1, 1}, {120'000, 1}, {110'000});
  check_search<float>({"euclidean"}, {242, 170}, {245, 170}, {3});  // in pairs, on some CPUs
  one_query_is_shared_out();
  refusals();
  return finish();
}
