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

// z(at, n) is the row's sum.
template <class Stored, int kAddends>
struct Sum {
  const Stored *x, *second, *third;

  Sum(const Rows& rows, int index)
      : x(static_cast<const Stored*>(rows.of[index].x)),
        second(static_cast<const Stored*>(rows.of[index].residual)),
        third(static_cast<const Stored*>(rows.offset)) {
    if (!second) second = third;
  }

  OW_INLINE Vec<Wide<Stored>> operator()(int64_t at, int n) const {
    auto value = load_up_to(x + at, n);
    if constexpr (kAddends > 1) value = value + load_up_to(second + at, n);
    if constexpr (kAddends > 2) value = value + load_up_to(third + at, n);
    return value;
  }
};

template <class T>
struct Statistics {
  // The rounded mean is off by `drift`, which matters where the spread is small beside it.
  T mean, drift, factor;
};

template <class T, class Z>
OW_INLINE void find_spread(const Rows& rows, const Z& z, Statistics<T>& found) {
  using V = Vec<T>;
  const int64_t width = rows.width;
  double variance, missed = 0;
  if (rows.centres) {
    const V mean = V::broadcast(found.mean);
    const Moments about = moments<T, true, true>(width, [&](int64_t at, int n) OW_INLINE_LAMBDA {
      const V deviation = z(at, n) - mean;
      return n == V::lanes ? deviation : select(Mask<T>::first(n), deviation, V::zero());
    });
    missed = about.first / width;
    variance = about.second / width - missed * missed;
    if (variance < 0) variance = 0;
  } else {
    variance = moments<T, false, true>(width, z).second / width;
  }
  found.drift = missed;
  found.factor = 1 / __builtin_sqrt(variance + rows.epsilon);
}

template <class Stored, class Result, int kAddends>
OW_INLINE void write_row(const Rows& rows, int index, const Statistics<Wide<Stored>>& found) {
  using V = Vec<Wide<Stored>>;
  const Sum<Stored, kAddends> z(rows, index);
  const V mean = V::broadcast(found.mean), drift = V::broadcast(found.drift);
  const V factor = V::broadcast(found.factor);
  const Stored* scale = static_cast<const Stored*>(rows.scale);
  const Stored* bias = static_cast<const Stored*>(rows.bias);
  Result* y = static_cast<Result*>(rows.of[index].y);
  Stored* sum = static_cast<Stored*>(rows.of[index].sum);
  const auto write = [&](int64_t at, int n) OW_INLINE_LAMBDA {
    const auto put = [&](auto* p, V value) OW_INLINE_LAMBDA {
      n == V::lanes ? store_narrow(p + at, value) : store_narrow(p + at, value, n);
    };
    V value = z(at, n);
    if (sum) put(sum, value);
    value = (value - mean - drift) * factor;
    if (scale) value = value * load_up_to(scale + at, n);
    put(y, bias ? value + load_up_to(bias + at, n) : value);
  };
  const int64_t width = rows.width;
  int64_t at = 0;
  for (; at + V::lanes <= width; at += V::lanes) {
    read_ahead(z.x + at), read_ahead(y + at);
    if constexpr (kAddends > 1) read_ahead(z.second + at);
    if (sum) read_ahead(sum + at);
    write(at, V::lanes);
  }
  if (at < width) write(at, width - at);
}

// A row is read up to three times, from the first-level cache after the first. Each reading ends
// in a long chain of scalar steps, which the same reading of the next row hides.
template <class Stored, class Result, int kAddends>
void normalise_sum(const Rows& rows) {
  using T = Wide<Stored>;
  using Z = Sum<Stored, kAddends>;
  Statistics<T> found[kMostRows];
  for (int i = 0; i < rows.count; ++i) {
    found[i].mean =
        rows.centres ? moments<T, true, false>(rows.width, Z(rows, i)).first / rows.width : 0;
  }
  for (int i = 0; i < rows.count; ++i) find_spread(rows, Z(rows, i), found[i]);
  for (int i = 0; i < rows.count; ++i) write_row<Stored, Result, kAddends>(rows, i, found[i]);
}

template <class Stored, class Result = Stored>
void normalise(const Rows& rows) {
  const bool residual = rows.of[0].residual, offset = rows.offset;
  if (residual && offset) return normalise_sum<Stored, Result, 3>(rows);
  if (residual || offset) return normalise_sum<Stored, Result, 2>(rows);
  normalise_sum<Stored, Result, 1>(rows);
}

}  // namespace

constinit const NormKernels norm_kernels{normalise<Float16>, normalise<BFloat16>, normalise<float>,
                                         normalise<double>, normalise<float, BFloat16>};

}  // namespace ow::norm::OW_ISA
