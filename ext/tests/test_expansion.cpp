// CDist's expansions keep the direct sum's bound, whether or not this CPU would take them.

#include "nodes/distance/blocks.h"
#include "tests/distance_reference.h"

namespace ow::test {
namespace {

struct Path {
  Isa isa;
  ExpansionKind kind;

  bool has_kernels() const {
    return kind == ExpansionKind::paired ? isa == Isa::avx2 || isa == Isa::avx512
                                         : isa != Isa::scalar;
  }
  // With fewer, random rows are too often near.
  int64_t few_features() const {
    if (kind == ExpansionKind::plain) return 32;
    return isa == Isa::avx2 ? 72 : 64;
  }
};

// In that many parts each way. Empty if the data do not suit the expansion.
template <class T>
std::vector<T> expanded(Path path, const MetricCase& metric, const Points<T>& a, const Points<T>& b,
                        int parts = 1) {
  const Attributes plain = attributes_of(path.isa, metric);
  DistanceSettings settings(parts == 1 ? plain : tuned<T>(plain, "cdist", "block_size", 1 << 10),
                            "cdist");
  settings.expansion = path.kind;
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
void check_expansion(Path path, const MetricCase& metric, const Points<T>& a, const Points<T>& b,
                     int step = 7) {
  const std::vector<T> whole = expanded(path, metric, a, b);
  OW_CHECK(!whole.empty(), "%s", describe(path.isa, metric, a, b).c_str());
  const int64_t k = b.shape[0];
  for (int64_t i = 0; i < std::ssize(whole); i += i < 2 * k ? 1 : step)
    check_value(path.isa, metric, a, b, i, whole[i],
                reference(metric, a[i / k], b[i % k], a.shape[1]));
  if (metric.name != "euclidean") return;
  OW_CHECK(expanded(path, metric, a, b, 2) == whole, "%s in parts",
           describe(path.isa, metric, a, b).c_str());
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
void keeps_the_bound(Path path) {
  const int64_t few = path.few_features();
  for (const auto& [size, centre] :
       {std::pair{Size{131, 129, few}, 0.0}, {{130, 127, few + 13}, 8192.0}}) {
    const Points<T> a(size.m, size.n, centre), b(size.k, size.n, centre);
    approach(a, b, centre);
    for (const char* name : {"sqeuclidean", "euclidean", "cosine"})
      check_expansion(path, {name}, a, b);
  }
  // Several passes over the features. Emulators take long for them.
  if (sizeof(T) == 4) {
    const Points<T> a(129, 1030), b(128, 1030);
    approach(a, b, 0);
    check_expansion(path, {"sqeuclidean"}, a, b, 61);
  }
}

// Every row has its equal on the other side, so that each kind of tile has distances in doubt. The
// rows are not in the same order, which would hide a tile that lists them the wrong way round.
template <class T>
void check_twins(Path path, const MetricCase& metric, int64_t count, int64_t features) {
  const Points<T> a(count, features), b(count, features);
  for (int64_t row = 0; row < count; ++row)
    std::copy_n(a[row], features, b[(row + count - 1) % count]);
  check_expansion(path, metric, a, b, 1);
  const std::vector<T> square = expanded(path, metric, a, a);
  OW_CHECK(!square.empty(), "%s", describe(path.isa, metric, a, a).c_str());
  for (int64_t i = 0; i < std::ssize(square); ++i)
    OW_CHECK(square[i] == square[i % count * count + i / count], "%s is symmetric",
             describe(path.isa, metric, a, a).c_str());
}

template <class T>
void every_edge(Path path) {
  for (int64_t over : {0, 1, 2, 3, 4, 7, 9, 14})
    check_twins<T>(path, {"euclidean"}, 64 + over, 80 + over);
  check_twins<T>(path, {"cosine"}, 67, 161);  // in two blocks, for pairs
  if (path.kind != ExpansionKind::paired) return;
  // Each kind of whole tile, beside edges that are wide and of one or two lines.
  int64_t over = 0;
  for (const char* name : {"sqeuclidean", "euclidean", "cosine"}) {
    for (int64_t features : {128, 131, 164, 163})
      check_twins<T>(path, {name}, 65 + over++ / 2 % 2, features);
    ++over;
  }
  // One, two and three vectors beside whole panels of four, and fewer groups than roots that wait.
  for (int64_t vectors : {1, 2, 3}) {
    for (const char* name : {"euclidean", "cosine"})
      check_twins<T>(path, {name}, (8 + vectors) * kPairedStep<T> + 5, vectors == 2 ? 145 : 77);
  }
  // The last block is shallower than a tile's opening, or has only that and a rest.
  const bool wide = path.isa == Isa::avx512;  // which packs only for more rows, and cuts elsewhere
  for (int64_t last : {5, sizeof(T) == 4 ? 11 : 23}) {
    const int64_t features = (wide ? 1024 : 1440) + last;
    check_expansion<T>(path, {"euclidean"}, {wide ? 45 : 21, features}, {wide ? 43 : 19, features},
                       1);
  }
}

template <class T>
void odd_data(Path path) {
  using Limits = std::numeric_limits<T>;
  const int64_t n = path.few_features() + 1;
  const MetricCase squares{"sqeuclidean"};
  // In a single feature of the paired kind, and in a pair.
  for (const int at : {5, 20}) {
    const Points<T> a(128, n), b(128, n);
    // The squares of two of these overflow, and those of their differences do not.
    const T huge = std::sqrt(Limits::max());
    a[0][at - 1] = b[0][at - 1] = Limits::infinity(), b[1][n - 1] = Limits::quiet_NaN();
    a[1][at] = 1.01 * huge, b[2][at] = 0.2 * huge, b[3][at] = 1.02 * huge;
    for (int j = 4; j < 128; ++j) b[j][at] = 0;
    if (std::numeric_limits<Wider<T>>::max_exponent > Limits::max_exponent)
      check_expansion(path, squares, a, b);
  }

  const Points<T> whole(128, n, 1000, 100);
  for (T& x : whole.values()) x = std::round(x);
  const std::vector<T> exact = expanded(path, squares, whole, whole);
  OW_CHECK(!exact.empty(), "%s", name_of(path.isa));
  for (int64_t i = 0; i < std::ssize(exact); i += 5)
    OW_CHECK(exact[i] == reference(squares, whole[i / 128], whole[i % 128], n), "%s",
             name_of(path.isa));

  const Points<T> points(128, n);
  for (int j = 0; j < 64; ++j) points[j][0] += 1000;
  OW_CHECK(expanded(path, squares, points, points).empty(), "two clusters");

  // At even steps, all samples of A would be from one cluster and all of B from the other.
  for (int period : {2, 4}) {
    const Points<T> a(256, n), b(256, n);
    for (int j = 0; j < 256; ++j) (j % period < period / 2 ? a : b)[j][0] += 1000;
    OW_CHECK(expanded(path, squares, a, b).empty(), "clusters that take turns of %d", period / 2);
  }
}

// A pair of opposite values adds nothing to its row's Q, but as much as any to the errors.
template <class T>
void pairs_that_cancel(Path path) {
  const int64_t n = path.few_features();
  const Points<T> a(128, n), b(128, n);
  for (int64_t i = 16; i < n; i += 4) {
    const T large = 8192 + a[0][i];  // rows round differently on the two sides of a power of two
    a[0][i] = large, a[0][i + 1] = -large;
    for (int j = 0; j < 4; ++j) b[j][i] += large, b[j][i + 1] -= large;
  }
  check_expansion(path, {"sqeuclidean"}, a, b);
}

template <class T>
void test_type(Path path) {
  if (!path.has_kernels()) {
    const Points<T> a(128, path.few_features()), b(128, path.few_features());
    OW_CHECK(expanded(path, {"sqeuclidean"}, a, b).empty(), "%s subtracts", name_of(path.isa));
    return;
  }
  keeps_the_bound<T>(path);
  every_edge<T>(path);
  odd_data<T>(path);
  pairs_that_cancel<T>(path);
}

}  // namespace
}  // namespace ow::test

int main() {
  using namespace ow;
  for (Isa isa : test::tested_isas()) {
    for (ExpansionKind kind : {ExpansionKind::plain, ExpansionKind::paired}) {
      test::test_type<float>({isa, kind});
      test::test_type<double>({isa, kind});
    }
  }
  return test::finish();
}
