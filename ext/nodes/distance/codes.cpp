#include "nodes/distance/codes.h"

#include <cmath>
#include <cstring>

#include "nodes/gemm/methods.h"

namespace ow {
namespace {

constexpr double kSlack = 0x1p-19, kWideSlack = 0x1p-38, kLongest = 0x1p40, kLeastStep = 0x1p-60;
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kSample = 255;

// Folds term(0 .. count) in several chains, which the compiler may not do for itself.
template <class Term, class Join>
double fold(int64_t count, const Term& term, const Join& join) {
  constexpr int kChains = 8;
  double chains[kChains] = {}, total = 0;
  int64_t n = 0;
  for (; n + kChains <= count; n += kChains) {
    for (int i = 0; i < kChains; ++i) chains[i] = join(chains[i], term(n + i));
  }
  for (; n < count; ++n) total = join(total, term(n));
  for (double chain : chains) total = join(total, chain);
  return total;
}

double dot(const double* x, const double* y, int64_t count) {
  return fold(count, [&](int64_t n) { return x[n] * y[n]; }, std::plus<>());
}

// NaN is passed over.
double largest(const double* x, int64_t count) {
  return fold(
      count, [&](int64_t n) { return std::abs(x[n]); },
      [](double a, double b) { return b > a ? b : a; });
}

// Unlike their mean, it is not moved by a few wild values.
double median(std::vector<double>& values) {
  if (values.empty()) return 0;
  std::nth_element(values.begin(), values.begin() + values.size() / 2, values.end());
  return values[values.size() / 2];
}

}  // namespace

struct Coder::Rounded {
  double step, error, length, squares, along_centre;  // s, E, |v|, |v|² and gc·v
  bool bounded;
};

bool Coder::covers(const Metric& metric, int64_t features) {
  return (metric.term == Term::square || metric.term == Term::product) && features <= kMostFeatures;
}

Coder::Coder(const Metric& metric, Target target, Points points)
    : metric_(metric),
      isa_(target.isa),
      method_(&gemm::vector_integer_method_for(target)),
      columns_(gemm::gemm_kernels_for(isa_).panel_columns),
      query_zero_(128),
      features_(points.features),
      largest_element_(points.dtype == DType::f64 ? 0x1p490 : 0x1p55),
      centre_(features_) {
  const gemm::GemmKernels& kernels = gemm::gemm_kernels_for(isa_);
  if (method_ == kernels.integers && kernels.small_integers) {
    // With seven bits for the query, no pair of products saturates.
    method_ = kernels.small_integers;
    query_zero_ = 64;
  }
  code_bytes_ = divide_up(features_, 4) * 4 * columns_;

  const int64_t count = std::min(points.count, kSample);
  std::vector<double> sample(count * features_), values;
  int64_t usable = 0;
  for (int64_t i = 0; i < count; ++i)
    usable += read(points, i * points.count / count, &sample[usable * features_]);
  for (int64_t n = 0; n < features_; ++n) {
    values.clear();
    for (int64_t i = 0; i < usable; ++i) values.push_back(sample[i * features_ + n]);
    centre_[n] = median(values);
    for (int64_t i = 0; i < usable; ++i) sample[i * features_ + n] -= centre_[n];
  }
  values.clear();
  for (int64_t i = 0; i < usable; ++i) {
    if (const double size = largest(&sample[i * features_], features_)) values.push_back(size);
  }
  if (!values.empty()) unit_ = std::ldexp(1, std::clamp(-std::ilogb(median(values)), -490, 490));
  // In these units from here on. What overflows leaves every row without a bound.
  for (double& value : centre_) value *= unit_;
  centre_length_ = std::sqrt(dot(centre_.data(), centre_.data(), features_));
}

// Says whether the row is one that a bound can be given for.
bool Coder::read(Points rows, int64_t index, double* row) const {
  rows.widen({index, 1}, {0, features_}, isa_, row);
  const double size = largest(row, features_);
  if (!metric_.unit_rows) return size <= largest_element_ && !std::isnan(dot(row, row, features_));
  if (!(size >= 0x1p-490 && size <= 0x1p490)) return false;
  const double factor = 1 / std::sqrt(dot(row, row, features_));
  for (int64_t n = 0; n < features_; ++n) row[n] *= factor;
  return !std::isnan(factor);
}

// Leaves the codes in the row, or rubbish where there is no bound.
Coder::Rounded Coder::round(double* row, int most) const {
  const double* centre = centre_.data();
  const double unit = unit_;
  for (int64_t n = 0; n < features_; ++n) row[n] = row[n] * unit - centre[n];
  Rounded result{};
  result.squares = dot(row, row, features_);
  result.length = std::sqrt(result.squares);
  result.bounded = result.length <= kLongest;
  if (!result.bounded) return result;
  if (metric_.term == Term::product) result.along_centre = dot(row, centre, features_);
  const double step = static_cast<float>(std::max(largest(row, features_) / most, kLeastStep));
  const double inverse = 1 / step;
  const auto rounded = [&](int64_t n) { return (row[n] * inverse + 0x1.8p52) - 0x1.8p52; };
  const auto lost = [&](int64_t n) {
    const double gap = row[n] - step * rounded(n);
    return gap * gap;
  };
  result.step = step;
  result.error =
      std::sqrt(fold(features_, lost, std::plus<>())) + kSlack * result.length + kLeastStep;
  for (int64_t n = 0; n < features_; ++n) row[n] = rounded(n);
  return result;
}

void Coder::encode_points(Points points, char* panels) const {
  const int depth = method_->kept.depth_per_row;
  // Tiles for signed codes take 128 from the query's themselves.
  const int excess = query_zero_ - (method_->a == DType::i8 ? 128 : 0);
  std::vector<double> row(features_);
  std::vector<int8_t> codes(features_);
  std::vector<int64_t> places(features_);
  for (int64_t n = 0; n < features_; ++n) places[n] = n / depth * depth * columns_ + n % depth;
  std::memset(panels, 0, bytes_for(points.count));
  for (int64_t index = 0; index < points.count; ++index) {
    char* const panel = panels + index / columns_ * panel_bytes();
    const int column = index % columns_;
    const auto put = [&](int which, auto value) {
      std::memcpy(panel + code_bytes_ + (which * columns_ + column) * sizeof value, &value,
                  sizeof value);
    };
    const Rounded v = read(points, index, row.data()) ? round(row.data(), 127) : Rounded{};
    if (!v.bounded) {
      put(PointTerms::offset, static_cast<float>(kNaN));
      continue;
    }
    std::copy(row.begin(), row.end(), codes.begin());
    int32_t sum = 0;
    for (int8_t code : codes) sum += code;
    int8_t* __restrict const first = reinterpret_cast<int8_t*>(panel) + column * depth;
    for (int64_t n = 0, count = features_; n < count; ++n) first[places[n]] = codes[n];

    const double offset = metric_.term == Term::product
                              ? -v.along_centre - kWideSlack * centre_length_ * v.length
                              : v.squares;
    put(PointTerms::excess, excess * sum);
    put(PointTerms::step, static_cast<float>(v.step));
    put(PointTerms::offset, static_cast<float>(std::abs(offset) <= kLongest * kLongest
                                                   ? offset - kSlack * std::abs(offset)
                                                   : kNaN));
    put(PointTerms::error, static_cast<float>(v.error * (1 + kSlack)));
    put(PointTerms::length, static_cast<float>((v.length + v.error) * (1 + kSlack)));
  }
}

void Coder::encode_queries(Points queries, double epsilon, uint8_t* codes, int64_t stride,
                           CodedQuery* coded) const {
  std::vector<double> row(features_);
  for (int64_t index = 0; index < queries.count; ++index, codes += stride) {
    std::memset(codes, query_zero_, stride);
    const Rounded u =
        read(queries, index, row.data()) ? round(row.data(), query_zero_ - 1) : Rounded{};
    coded[index] = {{0, 0, 0, static_cast<float>(kNaN)}, kNaN};
    if (!u.bounded) continue;
    double error = u.error + kSlack * (u.length + u.error), offset = u.squares, weight = 2;
    if (metric_.term == Term::product) {
      const double length = centre_length_ + u.length, kernel = (features_ + 8) * epsilon;
      if (!(length <= kLongest)) continue;
      error += kernel * length;
      offset = -(u.along_centre + centre_length_ * centre_length_) -
               (kernel + kWideSlack) * length * centre_length_;
      weight = 1;
    }
    const int zero = query_zero_;
    std::transform(row.begin(), row.end(), codes,
                   [zero](double code) { return static_cast<int>(code) + zero; });
    const auto raised = [&](double value) {
      return static_cast<float>(weight * value * (1 + kSlack));
    };
    coded[index].offset = offset;
    coded[index].terms = {static_cast<float>(weight * u.step), raised(u.length), raised(error),
                          static_cast<float>(kNaN)};
  }
}

float Coder::limit(const CodedQuery& query, double kth, double epsilon) const {
  const double kernel = (features_ + 8) * epsilon;
  const double tiny = features_ * (epsilon > 0x1p-40 ? 0x1p-126 : 0x1p-1022);
  if (metric_.finish == Finish::root) kth *= kth;
  if (metric_.unit_rows) kth = std::pow(std::sqrt(2 * kth) + 4 * kernel, 2);
  kth += tiny;
  if (metric_.term == Term::square) kth /= 1 - 2 * kernel;
  kth = kth * unit_ * unit_;
  const double limit =
      kth - query.offset + kSlack * (std::abs(kth) + std::abs(query.offset)) + 0x1p-100;
  return static_cast<float>(std::abs(limit) <= 0x1p120 ? limit : kNaN);
}

}  // namespace ow
