// The integer products against 64-bit arithmetic, on every path.
#include <cfloat>

#include "kernels/quantise/quantise.h"
#include "runtime/node.h"
#include "runtime/pool.h"
#include "tests/activations.h"
#include "tests/random.h"

using namespace ow;
using namespace ow::test;
using enum DType;

namespace {

struct Path {
  Target isa;
  const char* without;
};

// `extreme` takes only the ends of the type, where a saturating instruction would show.
std::vector<int> fill_codes(const Tensor& codes, bool extreme) {
  std::vector<int> values(codes.shape.elements());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] =
        (extreme ? (generator() % 64 != 0) * 255 : generator() % 256) - 128 * (codes.dtype == i8);
    codes.as<uint8_t>()[i] = values[i];
  }
  return values;
}

// As trained weights are: the few large pairs must not saturate either.
std::vector<int> mostly_small(const Tensor& codes) {
  const int64_t count = codes.shape.elements(), columns = codes.shape[1];
  std::vector<int> values(count);
  for (int& value : values) value = generator() % 129 - 64;
  for (int64_t left = count / 3000; left > 0; --left) {
    const int64_t at = generator() % count;
    values[at] = values[(at + columns) % count] = pick({-128, -65, 65, 127});
  }
  for (int64_t i = 0; i < count; ++i)
    codes.as<uint8_t>()[i] = values[i] += 128 * (codes.dtype == u8);
  return values;
}

// Around the middle of the type, with a few at its ends.
std::vector<int> bell_shaped(const Tensor& codes, double deviation, int middle = 128) {
  std::normal_distribution<double> bell(middle, deviation);
  const unsigned apart = pick({40, 1000, 1 << 30});
  std::vector<int> values(codes.shape.elements());
  for (size_t i = 0; i < values.size(); ++i) {
    const int value =
        generator() % apart ? std::clamp<int>(bell(generator), 0, 255) : pick({0, 255});
    codes.as<uint8_t>()[i] = values[i] = value - 128 * (codes.dtype == i8);
  }
  return values;
}

std::vector<int> any_codes(const Tensor& codes) {
  if (generator() % 3 == 0) return fill_codes(codes, coin());
  return bell_shaped(codes, pick({0.1, 4.0, 10.0, 20.0, 30.0, 44.0}), pick({128, 128, 5, 240}));
}

void run(const char* op, Path path, Attributes attributes, std::vector<Tensor> inputs,
         std::vector<Tensor> outputs, bool constant = generator() % 4) {
  attributes.set("isa", name_of(path.isa));
  attributes.set("without", path.without);
  const NodeType& type = node_type(op);
  for (const TuningParameter& parameter : type.tuning) {
    if (parameter.name != std::string("max_workers") && coin())
      attributes.set(parameter.key(), parameter.minimum);
  }
  CheckedNode node(type, attributes);
  if (constant && !node.absorb(inputs).empty()) inputs[1] = {};
  std::memset(worker_scratch(), 0x7f, 64 << 10);
  node.run(inputs, outputs, PoolParallel(pick({1, 3})));
}

struct Weights {
  int64_t depth, columns;
  GuardedTensor codes{pick({i8, u8}), {depth, columns}},
      zero{codes.dtype, {pick<int64_t>({1, columns})}};
  bool has_zero = coin();
  std::vector<int> values = generator() % 3 ? any_codes(codes) : mostly_small(codes),
                   zeros = fill_codes(zero, false);

  Tensor given_zero() const { return has_zero ? Tensor(zero) : Tensor(); }
  int64_t dot(const int* row, int row_zero, int64_t column) const {
    int64_t sum = 0;
    const int own = has_zero ? zeros[column % zeros.size()] : 0;
    for (int64_t k = 0; k < depth; ++k)
      sum += (row[k] - row_zero) * (values[k * columns + column] - own);
    return sum;
  }
};

void check_sums(Path path, int64_t m, int64_t n, int64_t k) {
  const Weights b{k, n};
  const GuardedTensor a(pick({u8, i8}), {m, k}), zero(a.dtype, {}), y(i32, {m, n});
  const auto codes = any_codes(a);
  const int a_zero = coin() ? fill_codes(zero, false)[0] : 0;
  run("MatMulInteger", path, {}, {a, b.codes, a_zero ? Tensor(zero) : Tensor(), b.given_zero()},
      {y});
  long wrong = 0;
  for (int64_t i = 0; i < m * n; ++i)
    wrong += y.as<int32_t>()[i] != b.dot(codes.data() + i / n * k, a_zero, i % n);
  OW_CHECK(wrong == 0, "%s without '%s', %s x %s: %ld wrong", name_of(path.isa), path.without,
           a.shape.text().c_str(), b.codes.shape.text().c_str(), wrong);
}

// Of uint8 codes times constant int8 weights, with no zero points.
long wrong_sums(Path path, const Tensor& a, const Tensor& b) {
  const int64_t m = a.shape[0], k = a.shape[1], n = b.shape[1];
  const GuardedTensor y(i32, {m, n});
  run("MatMulInteger", path, {}, {a, b, {}, {}}, {y}, /*constant=*/true);
  long wrong = 0;
  for (int64_t i = 0; i < m * n; ++i) {
    int64_t sum = 0;
    for (int64_t at = 0; at < k; ++at)
      sum += a.as<uint8_t>()[i / n * k + at] * b.as<int8_t>()[at * n + i % n];
    wrong += y.as<int32_t>()[i] != sum;
  }
  return wrong;
}

// A sum of 16 bits overflows first where the codes are a multiple of a column's weights. Each row
// is such a multiple for one stretch, in every other pair, whose sum lies about the end of 16 bits.
// The noise in the rest of the row decides how long the runs are.
void check_aligned(Path path, int stretch, double noise) {
  constexpr int64_t m = 48, k = 1024, n = 128;
  const GuardedTensor a(u8, {m, k}), b(i8, {k, n});
  const auto is_strong = [](int64_t at) { return at / 2 % 2 == at / 128 % 2; };
  const auto weight = [&](int64_t at) -> int8_t& { return b.as<int8_t>()[at * n + at / 128 * 18]; };
  for (int64_t i = 0; i < k * n; ++i) b.as<int8_t>()[i] = generator() % 7 - 3;
  for (int64_t at = 0; at < k; ++at)
    weight(at) = pick({-1, 1}) * (is_strong(at) ? 90 + generator() % 38 : 70);
  std::normal_distribution<double> bell;
  for (int64_t row = 0; row < m; ++row) {
    const int64_t first = generator() % (k / stretch) * stretch;
    double squares = 0;
    for (int64_t at = first; at < first + stretch; ++at)
      squares += is_strong(at) * weight(at) * weight(at);
    const double multiple = pick({-1, 1}) * (0.98 + 0.001 * row) * INT16_MAX / squares;
    for (int64_t at = 0; at < k; ++at) {
      const bool within = at >= first && at < first + stretch;
      const double code = within ? is_strong(at) * multiple * weight(at) : noise * bell(generator);
      a.as<uint8_t>()[row * k + at] = std::clamp<int>(std::lround(code) + 128, 0, 255);
    }
  }
  const long wrong = wrong_sums(path, a, b);
  OW_CHECK(wrong == 0, "%s without '%s', a stretch of %d in noise of %g: %ld wrong",
           name_of(path.isa), path.without, stretch, noise, wrong);
}

// A crossed code is added to a weight, in one byte. Here each k's weights reach ends of their own,
// and the codes lie at the last value that fits beside them, or spill by a little or a lot.
void check_windows(Path path, int64_t m, int64_t k, int middle, unsigned apart) {
  const int64_t n = pick({256, 275});
  const GuardedTensor a(u8, {m, k}), b(i8, {k, n});
  std::vector<int> low(k), high(k);
  for (int64_t at = 0; at < k; ++at) {
    low[at] = generator() % 50 ? -40 - int(generator() % 30) : -128;
    high[at] = generator() % 50 ? 40 + generator() % 30 : 127;
    for (int64_t column = 0; column < n; ++column)
      b.as<int8_t>()[at * n + column] = pick({low[at], high[at], int(generator() % 81) - 40});
  }
  for (int64_t i = 0; i < m * k; ++i) {
    const int64_t at = i % k, partner = std::min(k - 1, at % 192 < 64 ? at + 64 : at - 64);
    const int edge = coin() ? -128 - low[partner] : 127 - high[partner];
    const int away = generator() % apart ? 0 : pick({edge, edge - 1, edge + 1, -255, 255});
    a.as<uint8_t>()[i] = std::clamp(middle + away, 0, 255);
  }
  const long wrong = wrong_sums(path, a, b);
  OW_CHECK(wrong == 0, "%s x %s about %d: %ld wrong", a.shape.text().c_str(),
           b.shape.text().c_str(), middle, wrong);
}

void check_scaled(Path path, int64_t m, int64_t n, int64_t k) {
  const Weights b{k, n};
  const GuardedTensor a(f32, {m, k}), scale(f32, {pick<int64_t>({1, n})}), c(f32, {n}),
      r(f32, {m, n}), y(f32, {m, n}), range(f32, {2});
  const auto as = fill(a), scales = fill(scale, false, 0.01), cs = fill(c), rs = fill(r);
  const bool by_row = coin(), biased = coin(), residual = coin(), gated = coin();
  const std::string activation = pick({"", "", "gelu", "relu", "silu"});
  run("QuantizedMatMul", path,
      {{"activation", activation},
       {"gated", int64_t{gated}},
       {"ranges", by_row ? "row" : "tensor"}},
      {a,
       b.codes,
       {},
       b.given_zero(),
       {},
       scale,
       biased ? Tensor(c) : Tensor(),
       residual ? Tensor(r) : Tensor(),
       {}},
      {y, range});

  long wrong = 0;
  double below = 0, above = 0;
  for (int64_t row = 0; row < m; ++row) {
    double least = 0, greatest = 0;
    for (int64_t i = by_row * row * k; i < (by_row ? row + 1 : m) * k; ++i)
      least = std::min(least, as[i]), greatest = std::max(greatest, as[i]);
    const float step = k == 0   ? 1
                       : by_row ? float((greatest - least) / 255)
                                : float(greatest - least) / 255;
    const int zero = std::nearbyint(float(-least) / step);
    std::vector<int> codes(k);
    for (int64_t i = 0; i < k; ++i)
      codes[i] = std::clamp<int>(std::nearbyint(float(as[row * k + i]) / step) + zero, 0, 255);
    for (int64_t column = 0; column < n; ++column) {
      float z =
          float(b.dot(codes.data(), zero, column)) * (step * float(scales[column % scales.size()]));
      if (biased) z += float(cs[column]);
      auto [truth, error] = activated(activation, z);
      const double last = rs[row * n + column];
      if (residual && gated) truth *= last, error *= std::fabs(last);
      if (residual && !gated) truth += last;
      const double got = get(y, row * n + column);
      wrong += !(std::fabs(got - truth) <= error + ulp(f32, std::fabs(truth) + error) / 2);
      below = std::max(below, -got), above = std::max(above, got);
    }
  }
  wrong += get(range, 0) != below || get(range, 1) != above;
  OW_CHECK(wrong == 0, "%s without '%s', %s x %s '%s': %ld wrong", name_of(path.isa), path.without,
           a.shape.text().c_str(), b.codes.shape.text().c_str(), activation.c_str(), wrong);
}

// Only the last bit of a quotient decides the code of a number that lies beside a tie.
void check_ties(Isa isa, float scale) {
  std::vector<float> x{INFINITY, -INFINITY, FLT_MAX, -FLT_MAX, 1e-42f, 0};
  for (int code = -130; code < 130; ++code) {
    const float tie = (code + 0.5f) * scale;
    x.insert(x.end(), {std::nextafter(tie, -INFINITY), tie, std::nextafter(tie, INFINITY)});
  }
  std::vector<uint8_t> codes(x.size() + kCodeRoom);
  quantise_kernels_for(isa).quantise(x.data(), x.size(), scale, 127, codes.data(), kCodeRoom);
  long wrong = 0;
  for (size_t i = 0; i < x.size(); ++i)
    wrong += codes[i] != std::clamp(std::nearbyint(x[i] / scale) + 127, 0.0f, 255.0f);
  OW_CHECK(wrong == 0, "%s, by %a: %ld wrong", name_of(isa), scale, wrong);
}

}  // namespace

int main() {
  for (Isa isa : tested_isas()) {
    for (int power = -140; power <= 115; ++power) {
      for (float digits :
           {1.0f, 0x1.fffffep0f, std::uniform_real_distribution<float>(1, 2)(generator)})
        check_ties(isa, std::ldexp(digits, power));
    }
  }
  for (Target isa : unless_skipped(usable_targets())) {
    for (const char* without : {"", "avx512_vnni,avx_vnni,neon_dot"}) {
      const bool is_new = !*without && isa.features.contains({Feature::amx});
      if (isa.features.contains({Feature::avx512_bf16}) && !is_new) continue;
      const Path path{isa, without};
      for (const auto& [stretch, noise] : {std::pair{16, 14}, {32, 10}, {64, 4}, {128, 0}}) {
        if (*without) check_aligned(path, stretch, noise);
      }
      const bool crosses = !*without && !is_new && isa.features.contains({Feature::spare_adders});
      for (int i = 0; crosses && i < 60; ++i) {
        check_windows(path, 14 + i % 19, i % 20 ? pick({192, 383, 384, 450}) : 4200,
                      pick({0, 9, 128, 128, 250, 255}), pick({1, 30, 100, 1000}));
      }
      for (auto check : {check_sums, check_scaled}) {
        for (int i = 0; crosses && i < 60; ++i)
          check(path, 14 + i % 21, pick({256, 261}), 192 + generator() % 250);
        for (int64_t m = 0; m <= 34; ++m) check(path, m, pick({32, 37, 160}), pick({8, 67}));
        for (int64_t n = 0; n <= 35; ++n) check(path, pick({1, 2, 7}), n, pick({5, 64}));
        for (int64_t k = 0; k <= 70; ++k) check(path, pick({1, 3, 5}), pick({16, 33}), k);
        for (int64_t k = 128; k <= 260; k += *without ? 1 : 13)
          check(path, 1 + k % 15, 128 + k % 37, k);
        check(path, 400, 3, 200);
        for (int i = 0; i < 4; ++i) check(path, pick({33, 70}), pick({64, 192}), pick({64, 130}));
        for (int i = 0; i < 3; ++i) check(path, pick({7, 15}), 140, pick({300, 4200}));
        check(path, 2, 3, 33025);  // the deepest that cannot overflow
      }
    }
  }
  return finish();
}
