#include "nodes/distance/blocks.h"

#include <type_traits>

namespace ow {
namespace {

constexpr int64_t kMostRows = 1024;   // by then, packing B again costs nothing worth saving
constexpr int64_t kMostDepth = 1024;  // a panel of the widest tile then fills the largest block
constexpr int64_t kMostDirectDepth = 8192;  // where nothing is copied
constexpr int64_t kStripBytes = 16 << 10;
constexpr int64_t kLargestStep = 16;  // of row_step(), on any ISA

template <class T>
const DistanceKernels<T>& kernels_for(Isa isa) {
  if constexpr (std::is_same_v<T, float>) {
    return distance_f32_for(isa);
  } else {
    return distance_f64_for(isa);
  }
}

// Compares the cycles that the two paths take, by a model fitted to `cdist_throughput` with AVX2.
bool packing_pays(int64_t m, int64_t k, int64_t n, int64_t lanes, int64_t group) {
  const double vectors = divide_up(k, lanes), chunks = divide_up(n, lanes);
  const double transposing = vectors * (1.5 * chunks * lanes + 2 * n);
  const double packed = transposing + m * (n * std::max(0.6 * vectors, 0.85) + 2 * vectors + 3);
  const double pairs = 1.0 * std::min(m, k) * divide_up(std::max(m, k), group) * group;
  const double per_chunk = chunks > 128 ? 1.4 : 0.8;  // a group then outgrows the first-level cache
  const double direct = pairs * (per_chunk * chunks + (m > k ? 3 : 2.3));
  return packed < direct;
}

int64_t whole_steps(int64_t value, int64_t step) { return std::max(step, value / step * step); }

}  // namespace

template <class T>
struct DistanceBlocks<T>::Scratch {
  static constexpr int64_t kBlock = kLargestDistanceBlock / sizeof(T);
  T panels[kBlock];
  T values[kBlock];  // for a reader
  T unit_b[kBlock];  // the rest is for the cosine metric
  T unit_a[kLargestStep * kMostDepth];
  UnitScale<T> a_scales[kMostRows];
  UnitScale<T> b_scales[kMostBlockColumns];
};

template <class T>
DistanceBlocks<T>::DistanceBlocks(const DistanceSettings& settings, const Tensor& a,
                                  const Tensor& b)
    : kernels_(kernels_for<T>(settings.isa)),
      metric_(settings.metric),
      tuning_(std::is_same_v<T, float> ? settings.f32 : settings.f64),
      a_{a.as<T>(), a.shape[0], a.shape[1]},
      b_{b.as<T>(), b.shape[0], b.shape[1]},
      features_(a.shape[1]),
      packs_(packing_pays(a_.count, b_.count, features_, kernels_.lanes, kernels_.group)) {
  constexpr int64_t kSize = sizeof(T);
  depth_ = features_;
  const int64_t most_depth = packs_ || metric_.unit_rows ? kMostDepth : kMostDirectDepth;
  if (depth_ > most_depth) {
    depth_ = divide_up(divide_up(features_, divide_up(features_, most_depth)), 16) * 16;
  }
  width_ =
      whole_steps(std::min(tuning_.block_size / kSize / depth_, kMostBlockColumns), column_step());
  width_ = std::min(width_, divide_up(b_.count, column_step()) * column_step());
  height_ = whole_steps(kStripBytes / kSize / std::max(width_, depth_), row_step());
  if (!packs_ && !metric_.unit_rows) {
    // Nothing is copied, so only the distances need room, and long blocks stream best.
    width_ = std::min(kMostBlockColumns, divide_up(b_.count, column_step()) * column_step());
    height_ = whole_steps(2 * kStripBytes / kSize / width_, row_step());
  }
}

template <class T>
int DistanceBlocks<T>::workers(const Parallel& parallel) const {
  const double work = static_cast<double>(a_.count) * b_.count * features_;
  if (work < tuning_.parallel_threshold) return 1;
  return std::min<int64_t>(parallel.workers(), tuning_.max_workers);
}

template <class T>
int64_t DistanceBlocks<T>::most_rows() const {
  // Between blocks of features, the sums of all the rows wait in the scratch.
  const int64_t fit = depth_ < features_ ? Scratch::kBlock / width_ : kMostRows;
  return whole_steps(std::min(fit, kMostRows), row_step());
}

template <class T>
double DistanceBlocks<T>::cycles_per_distance() const {
  constexpr double kPow = 60;
  const double vectors = (features_ + 8.0) / kernels_.lanes;
  if (metric_.term != Term::power) return packs_ ? vectors / 2 : 2 * vectors;
  // Any distance may overflow and start again in scalar code, and an interrupt must not wait for
  // it.
  return kPow + (metric_.twice_p ? kPow / 2 : kPow) * features_;
}

// Those features of those rows: in place, or for the cosine metric a normalised copy.
template <class T>
Rows<T> DistanceBlocks<T>::stage(Rows<T> input, Range rows, Range features, UnitScale<T>* scales,
                                 T* copy) const {
  const Rows<T> part{input.data + rows.first * input.stride + features.first, rows.count,
                     input.stride};
  if (!metric_.unit_rows) return part;
  if (features.first == 0) kernels_.measure(part, features_, scales);
  kernels_.normalize(part, features.count, scales, copy);
  return {copy, rows.count, features.count};
}

template <class T>
void DistanceBlocks<T>::finish_minkowski(Range rows, Range columns, T* values,
                                         int64_t stride) const {
  for (int64_t row = rows.first; row < rows.end(); ++row, values += stride) {
    for (int64_t i = 0; i < columns.count; ++i) {
      values[i] = minkowski(metric_.twice_p ? values[i] : 0, a_.data + row * features_,
                            b_.data + (columns.first + i) * features_, features_, metric_);
    }
  }
}

template <class T>
void DistanceBlocks<T>::compute(Range rows, Range columns, T* matrix,
                                const DistanceReader<T>* reader) const {
  static_assert(sizeof(Scratch) <= kScratchBytes);
  Scratch& scratch = *static_cast<Scratch*>(worker_scratch());
  const auto kernel = (packs_ ? kernels_.packed : kernels_.direct)[static_cast<int>(metric_.term)];
  const bool vectorised = metric_.term != Term::power || metric_.twice_p;
  const Finish finish = reader && metric_.finish == Finish::root ? Finish::none : metric_.finish;

  DistanceBlock<T> block;
  block.out_stride = reader ? width_ : b_.count;
  block.twice_p = metric_.twice_p;
  for (int64_t column = columns.first; column < columns.end(); column += width_) {
    const Range points{column, std::min(width_, columns.end() - column)};
    for (int64_t feature = 0; feature < features_; feature += depth_) {
      const Range features{feature, std::min(depth_, features_ - feature)};
      const bool last = features.end() == features_;
      block.features = features.count;
      block.resume = feature > 0;
      block.finish = last ? finish : Finish::none;
      block.b = stage(b_, points, features, scratch.b_scales, scratch.unit_b);
      if (packs_ && vectorised) {
        kernels_.pack(block.b, features.count, scratch.panels);
        block.b.data = scratch.panels;
      }
      for (int64_t done = 0; done < rows.count; done += height_) {
        const Range strip{rows.first + done, std::min(height_, rows.count - done)};
        block.a = stage(a_, strip, features, scratch.a_scales + done, scratch.unit_a);
        block.out = reader ? scratch.values + (depth_ < features_ ? done * width_ : 0)
                           : matrix + strip.first * b_.count + column;
        if (vectorised) kernel(block);
        if (!last) continue;
        if (metric_.term == Term::power)
          finish_minkowski(strip, points, block.out, block.out_stride);
        if (reader) reader->read(strip, points, block.out, block.out_stride);
      }
    }
  }
}

template class DistanceBlocks<float>;
template class DistanceBlocks<double>;

}  // namespace ow
