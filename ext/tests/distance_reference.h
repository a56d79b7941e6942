// A naive reference for CDist in higher precision, and the stated bounds.
#pragma once

#include <limits>

#include "tests/distance_support.h"

namespace ow::test {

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

}  // namespace ow::test
