#include "nodes/distance/metric.h"

#include <cmath>
#include <cstdio>
#include <limits>

#include "runtime/errors.h"

namespace ow {
namespace {

constexpr double kLargestVectorPower = 32;

double checked_p(const Attributes& attributes) {
  const double p = *attributes.number("p");
  if (p > 0) return p;
  char message[96];
  std::snprintf(message, sizeof message, "minkowski needs p greater than 0 (or infinity), not %g",
                p);
  throw ValueError(message);
}

// pow magnifies the rounding of 1 / p by the logarithm of the sum, so that part is put back.
double root(double sum, double p) {
  const double exponent = 1 / p, result = std::pow(sum, exponent);
  const double lost = std::fma(-exponent, p, 1) * exponent;
  return std::isinf(result) ? result : result + result * (lost * std::log(sum));
}

double power(double base, const Metric& metric) {
  if (!metric.twice_p) return std::pow(base, metric.p);
  double result = metric.twice_p & 1 ? std::sqrt(base) : 1;
  for (int whole = metric.twice_p >> 1; whole > 0; whole >>= 1, base *= base) {
    if (whole & 1) result *= base;
  }
  return result;
}

}  // namespace

std::vector<AttributeSpec> Metric::attributes(const char* default_name, bool inner_product) {
  std::vector<std::string> names{"sqeuclidean", "euclidean", "cityblock", "manhattan",
                                 "cosine",      "minkowski", "chebyshev", "nan_sqeuclidean"};
  if (inner_product) names.push_back("inner_product");
  return {{"metric", default_name, "as SciPy defines it", names},
          {"p", 2.0, "the order of the minkowski metric"}};
}

Metric::Metric(const Attributes& attributes) {
  const std::string name = *attributes.text("metric");
  if (name == "sqeuclidean") return;
  if (name == "cosine") {
    unit_rows = true;
    finish = Finish::half;
    return;
  }
  if (name == "nan_sqeuclidean") {
    term = Term::present;
    return;
  }
  if (name == "inner_product") {
    term = Term::product;
    finish = Finish::negate;
    return;
  }
  if (name == "chebyshev") {
    p = std::numeric_limits<double>::infinity();
  } else if (name == "cityblock" || name == "manhattan") {
    p = 1;
  } else if (name == "minkowski") {
    p = checked_p(attributes);
  }
  if (p == 2) {
    finish = Finish::root;
  } else if (p == 1) {
    term = Term::absolute;
  } else if (std::isinf(p)) {
    term = Term::largest;
  } else {
    term = Term::power;
    if (p <= kLargestVectorPower && 2 * p == std::floor(2 * p)) twice_p = static_cast<int>(2 * p);
  }
}

template <class T>
T minkowski(T sum, const T* a, const T* b, int64_t features, const Metric& metric) {
  using Limits = std::numeric_limits<T>;
  if (is_in_range(sum)) {
    if constexpr (sizeof(T) == sizeof(double)) return root(sum, metric.p);
    return static_cast<T>(std::pow(static_cast<double>(sum), 1 / metric.p));
  }
  const auto gap = [&](int64_t n) { return std::abs(static_cast<double>(a[n]) - b[n]); };
  double largest = 0;
  for (int64_t n = 0; n < features; ++n) {
    if (std::isnan(gap(n))) return Limits::quiet_NaN();
    largest = std::max(largest, gap(n));
  }
  if (largest == 0 || std::isinf(largest)) return static_cast<T>(largest);
  double scaled = 0;
  for (int64_t n = 0; n < features; ++n) scaled += power(gap(n) / largest, metric);
  return static_cast<T>(largest * root(scaled, metric.p));
}

template float minkowski(float, const float*, const float*, int64_t, const Metric&);
template double minkowski(double, const double*, const double*, int64_t, const Metric&);

}  // namespace ow
