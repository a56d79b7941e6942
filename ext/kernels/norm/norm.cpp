#include "kernels/norm/norm.h"

#include "simd/half.h"
#include "simd/mask.h"
#include "simd/prefetch.h"

namespace ow::norm::OW_ISA {
namespace {

using namespace ow::OW_ISA;

// Lanes sum this many vectors each before a double takes over, so long rows lose no more digits.
constexpr int kRun = 32;
constexpr int kChains = 4;

struct Moments {
  double first = 0, second = 0;
};

// Of term(at, n), which must be 0 beyond its n lanes.
template <class T, bool kFirst, bool kSecond, class Term>
OW_INLINE Moments moments(int64_t width, const Term& term) {
  using V = Vec<T>;
  constexpr int kStep = kChains * V::lanes;
  Moments total;
  for (int64_t at = 0; at < width;) {
    const int64_t end = width - at > kRun * kStep ? at + kRun * kStep : width;
    V first[kChains] = {}, second[kChains] = {};
    const auto add = [&](int chain, V value) OW_INLINE_LAMBDA {
      if constexpr (kFirst) first[chain] = first[chain] + value;
      if constexpr (kSecond) second[chain] = mul_add(value, value, second[chain]);
    };
    for (; at + kStep <= end; at += kStep) {
      OW_UNROLLED
      for (int i = 0; i < kChains; ++i) add(i, term(at + i * V::lanes, V::lanes));
    }
    OW_NOT_UNROLLED
    for (; at < end; at += V::lanes) add(0, term(at, end - at < V::lanes ? end - at : V::lanes));
    if (kFirst) total.first += sum_lanes((first[0] + first[1]) + (first[2] + first[3]));
    if (kSecond) total.second += sum_lanes((second[0] + second[1]) + (second[2] + second[3]));
  }
  return total;
}

// The row is read up to three times, from the first-level cache after the first.
template <class Stored, int kAddends>
void normalise_sum(const Row& row, const Stored* second, const Stored* third) {
  using T = Wide<Stored>;
  using V = Vec<T>;
  const Stored* x = static_cast<const Stored*>(row.x);
  const int64_t width = row.width;
  const auto z = [&](int64_t at, int n) OW_INLINE_LAMBDA {
    V value = load_up_to(x + at, n);
    if constexpr (kAddends > 1) value = value + load_up_to(second + at, n);
    if constexpr (kAddends > 2) value = value + load_up_to(third + at, n);
    return value;
  };

  // The rounded mean is off by `drift`, which matters where the spread is small beside it.
  V mean = V::zero(), drift = V::zero();
  double variance;
  if (row.centres) {
    mean = V::broadcast(moments<T, true, false>(width, z).first / width);
    const Moments about = moments<T, true, true>(width, [&](int64_t at, int n) OW_INLINE_LAMBDA {
      const V deviation = z(at, n) - mean;
      return n == V::lanes ? deviation : select(Mask<T>::first(n), deviation, V::zero());
    });
    const double missed = about.first / width;
    drift = V::broadcast(missed);
    variance = about.second / width - missed * missed;
    if (variance < 0) variance = 0;
  } else {
    variance = moments<T, false, true>(width, z).second / width;
  }
  const V factor = V::broadcast(1 / __builtin_sqrt(variance + row.epsilon));

  const Stored* scale = static_cast<const Stored*>(row.scale);
  const Stored* bias = static_cast<const Stored*>(row.bias);
  Stored *y = static_cast<Stored*>(row.y), *sum = static_cast<Stored*>(row.sum);
  const auto write = [&](int64_t at, int n) OW_INLINE_LAMBDA {
    const auto put = [&](Stored* p, V value) OW_INLINE_LAMBDA {
      n == V::lanes ? store_narrow(p + at, value) : store_narrow(p + at, value, n);
    };
    V value = z(at, n);
    if (sum) put(sum, value);
    value = (value - mean - drift) * factor;
    if (scale) value = value * load_up_to(scale + at, n);
    put(y, bias ? value + load_up_to(bias + at, n) : value);
  };
  int64_t at = 0;
  for (; at + V::lanes <= width; at += V::lanes) {
    read_ahead(x + at), read_ahead(y + at);
    if constexpr (kAddends > 1) read_ahead(second + at);
    if (sum) read_ahead(sum + at);
    write(at, V::lanes);
  }
  if (at < width) write(at, width - at);
}

template <class Stored>
void normalise(const Row& row) {
  const Stored* residual = static_cast<const Stored*>(row.residual);
  const Stored* offset = static_cast<const Stored*>(row.offset);
  if (residual && offset) return normalise_sum<Stored, 3>(row, residual, offset);
  if (residual || offset)
    return normalise_sum<Stored, 2>(row, residual ? residual : offset, nullptr);
  normalise_sum<Stored, 1>(row, nullptr, nullptr);
}

}  // namespace

constinit const NormKernels norm_kernels{normalise<Float16>, normalise<BFloat16>, normalise<float>,
                                         normalise<double>};

}  // namespace ow::norm::OW_ISA
