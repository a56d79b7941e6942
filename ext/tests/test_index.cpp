// An index must give the bits of a scan that rules nothing out, on every form of the int8 kernel.

#include <cstring>

#include "nodes/distance/index.h"
#include "runtime/pool.h"
#include "tests/random.h"
#include "tests/support.h"

namespace ow::test {
namespace {

void check(Attributes attributes, const char* metric, int64_t count, int64_t features) {
  constexpr int64_t kQueries = 15, kBest = 3;
  attributes.set("metric", metric);
  attributes.set("k", kBest);
  attributes.set("knn.f32.parallel_threshold", int64_t{0});
  attributes = attributes.completed(node_type("NearestNeighbors").attributes);
  std::vector<float> rows((count + kQueries) * features);
  for (float& value : rows) value = std::uniform_real_distribution<float>(0, 2)(generator);
  rows[5 * features] = std::numeric_limits<float>::quiet_NaN();
  const Points all{rows.data(), DType::f32, count + kQueries, features};
  const Points points = all.part({0, count}), queries = all.part({count, kQueries});
  const PoolParallel one(1), two(2);
  const PointIndex index = PointIndex(attributes, DType::f32, features)
                               .extended(points.part({0, count - 99}), two, count)
                               .extended(points.part({count - 99, 99}), two);

  const DistanceSettings settings(attributes, "knn");
  float expected[kQueries * kBest], values[kQueries * kBest];
  int64_t best[kQueries * kBest], indices[kQueries * kBest];
  Search{settings, queries, points, kBest, {.in_order = true}}.run(expected, best, one, nullptr);
  for (int64_t m : {int64_t{1}, kQueries}) {
    const Points some = queries.part({0, m});
    const Buffer workspace(index.workspace(some, kBest, two) + 1);
    const bool coded = index.search(some, kBest, values, indices, two, workspace.data());
    const bool same = !std::memcmp(values, expected, m * kBest * sizeof(float)) &&
                      !std::memcmp(indices, best, m * kBest * sizeof(int64_t));
    OW_CHECK(coded && same, "%s on %s, %d queries", metric, name_of(settings.isa),
             static_cast<int>(m));
  }
}

}  // namespace
}  // namespace ow::test

int main() {
  using namespace ow;
  for (Target target : usable_targets()) {
    for (const char* without : {"", "avx512_vnni,avx_vnni,neon_dot"}) {
      for (const char* metric : {"euclidean", "cosine", "inner_product"})
        test::check({{"isa", name_of(target)}, {"without", without}}, metric, 9011, 37);
    }
  }
  return test::finish();
}
