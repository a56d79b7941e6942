#include "nodes/quantise/rows.h"

#include <algorithm>
#include <cmath>

namespace ow {
namespace {

constexpr int64_t kTaskElements = 1 << 15;
constexpr int64_t kNearElements = 6 << 10;  // that stay in the first-level cache

int32_t zero_point(float below, float scale) {
  const float zero = below / scale;
  constexpr float kRounder = 0x1p23f;  // cheaper than a call of nearbyint
  return zero > 0 ? static_cast<int32_t>(std::min(zero, 255.0f) + kRounder - kRounder) : 0;
}

// The same, but safe from overflow and underflow.
Scaling scaling_of_row(Extremes extremes) {
  const float scale = std::max<float>((double{extremes.below} + extremes.above) / 255, 0x1p-126f);
  return {std::isinf(scale) ? NAN : scale, zero_point(extremes.below, scale)};
}

}  // namespace

Scaling scaling_of_tensor(Extremes extremes) {
  const float range = extremes.above + extremes.below, scale = range == 0 ? 1 : range / 255;
  return {scale, zero_point(extremes.below, scale)};
}

template <class Body>
void RowCoder::in_parts(int64_t rows, int64_t width, const Parallel& parallel,
                        const Body& body) const {
  const int64_t parts = std::min(rows, rows * width / kTaskElements);
  if (parts < 2) return body(Range{0, rows});
  parallel.for_each(parts, std::min(most_workers_, parallel.workers()),
                    [&](int64_t part) { body(share(rows, 1, parts, part)); });
}

gemm::RowFacts RowCoder::facts_of(Scaling scaling, uint32_t sum, int64_t depth) const {
  return {scaling.scale, scaling.zero - shift_, static_cast<int32_t>(sum - scaling.zero * depth)};
}

Extremes RowCoder::extremes_of(const float* x, int64_t count, const Parallel& parallel) const {
  Extremes extremes;
  in_parts(count, 1, parallel,
           [&](Range part) { kernels_.widen(x + part.first, part.count, extremes); });
  return extremes;
}

void RowCoder::quantise(const float* x, const Scaling* scaling, const CodedRows& rows) const {
  const int64_t depth = rows.depth, stride = rows.in_chunks ? kCodeRoom : rows.stride();
  const int64_t chunk_stride = rows.in_chunks ? rows.count * kCodeRoom : kCodeRoom;
  // A scaling is a long chain of scalar steps, so those of some rows are worked out side by side.
  constexpr int64_t kMostAtOnce = 16;
  const int64_t at_once = std::clamp<int64_t>(kNearElements / (depth + 1), 1, kMostAtOnce);
  for (int64_t first = 0; first < rows.count; first += at_once) {
    const int64_t count = std::min(at_once, rows.count - first);
    Extremes extremes[kMostAtOnce];
    Scaling own[kMostAtOnce];
    for (int64_t i = 0; !scaling && i < count; ++i)
      extremes[i] = kernels_.of_row(x + (first + i) * depth, depth);
    for (int64_t i = 0; i < count; ++i) own[i] = scaling ? *scaling : scaling_of_row(extremes[i]);
    for (int64_t i = 0, row = first; i < count; ++i, ++row) {
      const uint32_t sum = kernels_.quantise(x + row * depth, depth, own[i].scale, own[i].zero,
                                             rows.codes + row * stride, chunk_stride);
      rows.facts[row] = facts_of(own[i], sum, depth);
    }
  }
}

void RowCoder::quantise(const float* x, const Scaling* scaling, const CodedRows& rows,
                        const Parallel& parallel) const {
  in_parts(rows.count, rows.depth, parallel,
           [&](Range part) { quantise(x + part.first * rows.depth, scaling, rows.part(part)); });
}

void RowCoder::copy(const void* codes, DType dtype, Scaling scaling, const CodedRows& rows,
                    const Parallel& parallel) const {
  const uint8_t flip = dtype == DType::i8 ? 128 : 0;
  const int64_t depth = rows.depth, stride = rows.stride();
  scaling.zero += flip;
  in_parts(rows.count, depth, parallel, [&](Range part) {
    for (int64_t row = part.first; row < part.end(); ++row) {
      const uint32_t sum = kernels_.copy(static_cast<const uint8_t*>(codes) + row * depth, depth,
                                         flip, rows.codes + row * stride);
      rows.facts[row] = facts_of(scaling, sum, depth);
    }
  });
}

}  // namespace ow
