// The vector layer's functions, masks and integers against plain C++, on every ISA.
// With an argument, the functions are tried on every float32 and not on a sample.
#include <algorithm>
#include <bit>
#include <cfloat>
#include <climits>
#include <random>
#include <vector>

#include "tests/elements.h"
#include "tests/simd_probe.h"
#include "tests/support.h"

using namespace ow;
using namespace ow::test;

namespace {

std::mt19937 generator(1);
uint64_t stride = 65521;

void check_function(Isa isa, const char* name, SimdProbe::Function function,
                    double (*reference)(double), double most_ulps, bool flushes) {
  std::vector<float> x, y;
  for (float edge : {0.0f, FLT_MIN, 0.34657359f, 10.0f, 87.33654f, 88.72283f, FLT_MAX, INFINITY}) {
    for (int step = -8; step < 8; ++step) {
      const float beside = std::bit_cast<float>(std::bit_cast<uint32_t>(edge) + step);
      x.insert(x.end(), {beside, -beside});
    }
  }
  double worst = 0;
  for (uint64_t bits = 0; !x.empty();) {
    x.resize((x.size() + 15) / 16 * 16);
    y.resize(x.size());
    function(x.data(), y.data(), x.size());
    for (size_t i = 0; i < x.size(); ++i) {
      const double truth = reference(x[i]);
      if (!std::isfinite(rounded(DType::f32, truth))) {
        OW_CHECK(same(y[i], rounded(DType::f32, truth)), "%s %s(%a)", name_of(isa), name, x[i]);
      } else if (truth == 0 || (flushes && truth < FLT_MIN)) {
        OW_CHECK(y[i] == 0 && std::signbit(y[i]) == std::signbit(truth), "%s %s(%a)", name_of(isa),
                 name, x[i]);
      } else {
        const double error = std::fabs(y[i] - truth) / ulp(DType::f32, truth);
        OW_CHECK(error <= most_ulps, "%s %s(%a): %g ULP", name_of(isa), name, x[i], error);
        worst = std::max(worst, error);
      }
    }
    for (x.clear(); x.size() < 4096 && bits >> 32 == 0; bits += stride) {
      x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    }
  }
  if (stride == 1) std::printf("%s %s: at most %.2f ULP\n", name_of(isa), name, worst);
}

template <class T>
void check_lanes(Isa isa, const LaneProbe<T>& probe) {
  const T choices[] = {-INFINITY, -3, -1, 0, 1, 2, INFINITY, NAN};
  for (int trial = 0; trial < 400; ++trial) {
    T a[16], b[16];
    const int kinds = trial % 8 + 1, n = trial % (probe.lanes + 1);
    for (int i = 0; i < 16; ++i) {
      a[i] = choices[generator() % kinds];
      b[i] = trial % 5 ? choices[generator() % 8] : 5;
    }
    typename LaneProbe<T>::Facts got;
    probe.compare(a, b, n, got);
    const auto where = [&](const auto& holds) {
      unsigned bits = 0;
      for (int i = 0; i < probe.lanes; ++i) bits |= unsigned{holds(i)} << i;
      return bits;
    };
    const unsigned every = (1u << probe.lanes) - 1, first = (1u << n) - 1;
    const unsigned less = where([&](int i) { return a[i] < b[i]; });
    const unsigned equal = where([&](int i) { return a[i] == b[i]; });
    const unsigned nan = where([&](int i) { return std::isnan(a[i]); });
    OW_CHECK(got.less == less && got.equal == equal && got.at_most == (less | equal) &&
                 got.nan == nan && got.first == first && got.both == (first & less) &&
                 got.either == (first | less) && got.any_less == (less != 0) &&
                 got.all_less == (less == every),
             "%s masks, trial %d", name_of(isa), trial);
    OW_CHECK(same(got.greatest, nan ? NAN : *std::max_element(a, a + probe.lanes)), "%s, trial %d",
             name_of(isa), trial);
    OW_CHECK(every == where([&](int i) {
               const T most = std::isnan(a[i]) || std::isnan(b[i]) ? NAN : std::max(a[i], b[i]);
               return same(got.selected[i], i < n ? a[i] : b[i]) && same(got.maximum[i], most) &&
                      same(got.greater[i], a[i] > b[i] ? a[i] : b[i]);
             }),
             "%s lanes, trial %d", name_of(isa), trial);
  }
}

void check_integers(Isa isa, const SimdProbe& probe) {
  for (int trial = 0; trial < 200; ++trial) {
    int32_t a[16], b[16], nearest[16];
    float x[16];
    const float special[] = {NAN, INFINITY, -INFINITY, 5e6f, -5e6f, 4194303.5f, -0.5f};
    for (int i = 0; i < 16; ++i) {
      a[i] = static_cast<int32_t>(generator()) >> trial % 32;
      b[i] = trial % 7 ? static_cast<int32_t>(generator()) >> trial % 29 : INT_MIN;
      x[i] =
          trial % 3 ? static_cast<int>(generator() % 2001 - 1000) / 4.0f : special[generator() % 7];
    }
    IntegerFacts got;
    probe.integers(a, b, got);
    probe.round(x, nearest);
    int64_t total = 0;
    for (int i = 0; i < probe.f32.lanes; ++i) {
      const int64_t wide = a[i];
      total += wide;
      OW_CHECK(got.sum[i] == int32_t(wide + b[i]) && got.difference[i] == int32_t(wide - b[i]) &&
                   got.product[i] == int32_t(wide * b[i]) && got.floats[i] == float(a[i]) &&
                   got.lesser[i] == std::min(a[i], b[i]) && got.greater[i] == std::max(a[i], b[i]),
               "%s %d and %d", name_of(isa), a[i], b[i]);
      const float whole = std::isnan(x[i]) ? 0 : std::nearbyint(x[i]);
      OW_CHECK(nearest[i] == std::clamp(whole, -0x1p22f, 0x1p22f), "%s %g", name_of(isa), x[i]);
    }
    OW_CHECK(got.total == int32_t(total), "%s, trial %d", name_of(isa), trial);
  }
}

template <class From, class To>
void check_bytes(Isa isa, int lanes, void (*shifted)(const From*, int32_t, To*, int)) {
  for (int n = 0; n <= lanes; ++n) {
    for (int offset : {-300, -128, 0, 128, 300}) {
      const GuardedTensor x(DType::u8, {n}), y(DType::u8, {n});
      for (int i = 0; i < n; ++i) x.as<From>()[i] = static_cast<From>(generator());
      shifted(x.as<From>(), offset, y.as<To>(), n);
      for (int i = 0; i < n; ++i) {
        using Limits = std::numeric_limits<To>;
        const int expected =
            std::clamp<int>(x.as<From>()[i] + offset, Limits::min(), Limits::max());
        OW_CHECK(y.as<To>()[i] == expected, "%s, %d of %d", name_of(isa), i, n);
      }
    }
  }
}

}  // namespace

int main(int count, char**) {
  if (count > 1) stride = 1;
  for (Isa isa : usable_isas()) {
    const SimdProbe& probe = simd_probe_for(isa);
    check_function(isa, "exp", probe.exp, [](double x) { return std::exp(x); }, 1.5, true);
    check_function(
        isa, "sigmoid", probe.sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }, 3, true);
    check_function(isa, "tanh", probe.tanh, [](double x) { return std::tanh(x); }, 3, false);
    check_lanes(isa, probe.f32);
    check_lanes(isa, probe.f64);
    check_integers(isa, probe);
    check_bytes(isa, probe.f32.lanes, probe.signed_to_unsigned);
    check_bytes(isa, probe.f32.lanes, probe.unsigned_to_signed);
  }
  return finish();
}
