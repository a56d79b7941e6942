// 8-bit codes of points and queries, whose product bounds a distance from below.
//
// The proof. Let q be a query and x a point (for the cosine, both at length 1), c any fixed centre
// and g any fixed power of two. With u = g(q - c) and v = g(x - c), the score S that is ranked is
//
//   g²S = A + B - w u·v       |q - x|²:  A = |u|²,     B = |v|²,   w = 2
//                             -q·x:      A = -g²q·c,   B = -gc·v,  w = 1
//
// Write v = s a + e and u = t b + f, where a and b are the codes, and let E >= |e|, F >= |f|,
// U >= |u| and V >= |v| + E >= |s a|. Then u·v = st a·b + u·e + f·(s a), and by Cauchy-Schwarz
//
//   g²S >= A + L,   where   L = B - (wt)(s a·b) - (wU) E - (wF) V.
//
// So a point cannot reach the k-th best score R so far if L > g²R - A. That leaves rounding.
//
// 1. a·b is an exact integer: the depth is at most 2^13, so it is below 2^28.
// 2. u, v, A, B and the lengths are computed in float64, each with a relative error below 2^-39
//    of the sum of its terms' sizes. L is then computed in float32 from rounded factors, so each of
//    its four terms passes through at most eight roundings of 2^-24. With d = 2^-19 all of that
//    is covered: E and F gain d|v| and d|u|; E, F, U and V grow by a factor 1 + d; B loses d|B|;
//    the product's term is at most w(U + F)V, so F gains d(U + F); and the limit gains d(|g²R| +
//    |A|). The sums A and B of a product may cancel, so they also lose 2^-38 of |gc| times |gq| or
//    |v|.
// 3. Rows with a length above 2^40 in these units have no bound and always pass, so nothing
//    overflows. Underflow loses at most 2^-126 in a factor or a term. Hence s and t are at least
//    2^-60, E and F gain as much, and the limit gains 2^-100.
// 4. What is ranked is S as a kernel computes it, in a type with epsilon ε. Let h = (N + 8)ε for N
//    features. A sum of squares comes out above S(1 - h) - N·tiny, and with h to spare its root is
//    above the k-th best's too, so R becomes (R + N·tiny)/(1 - 2h). Rows scaled to length 1 are
//    within h of the true ones, there and here, so for the cosine the root of R first gains 4h.
//    A product is off by at most h|q|(|c| + |v|/g) + N·tiny, so A loses h|gq||gc| and F gains
//    h|gq|. No product overflows, since rows with elements near the root of the largest value have
//    no bound.
//
// A NaN in L or in the limit passes the point on to the exact computation.
#pragma once

#include <vector>

#include "kernels/gemm/gemm.h"
#include "nodes/distance/metric.h"
#include "nodes/distance/points.h"

namespace ow {

// One query's part of the bound, but for the limit, which follows the k-th best.
struct CodedQuery {
  QueryTerms terms;
  double offset;  // A
};

// Points are coded a panel at a time: the codes as the int8 tiles read them, then their PointTerms.
class Coder {
 public:
  static constexpr int64_t kMostFeatures = 1 << 13;
  static constexpr int64_t kStep = gemm::kWidestPanel;  // points are coded in multiples of this
  static bool covers(const Metric& metric, int64_t features);

  // Takes the centre and the unit from a sample of the points.
  Coder(const Metric& metric, Target target, Points points);

  const gemm::Method& method() const { return *method_; }
  int panel_columns() const { return columns_; }
  int64_t code_bytes() const { return code_bytes_; }  // of a panel, before its terms
  int64_t panel_bytes() const { return code_bytes_ + PointTerms::count * sizeof(float) * columns_; }
  int64_t bytes_for(int64_t points) const { return points / columns_ * panel_bytes(); }

  void encode_points(Points points, char* panels) const;
  // `epsilon` is that of the type in which the exact pass computes.
  void encode_queries(Points queries, double epsilon, uint8_t* codes, int64_t stride,
                      CodedQuery* coded) const;
  // For the k-th best as the heaps hold it.
  float limit(const CodedQuery& query, double kth, double epsilon) const;

 private:
  struct Rounded;
  bool read(Points rows, int64_t index, double* row) const;
  Rounded round(double* row, int most) const;

  Metric metric_;
  Isa isa_;
  const gemm::Method* method_;
  int columns_;
  int query_zero_;  // added to a query's codes, which stay below it in size
  int64_t features_;
  int64_t code_bytes_;
  double largest_element_;
  std::vector<double> centre_;
  double unit_ = 1;           // g
  double centre_length_ = 0;  // |gc|
};

}  // namespace ow
