#include "nodes/distance/blocks.h"

#include <random>
#include <type_traits>
#include <utility>
#include <vector>

#include "runtime/cpu.h"

namespace ow {
namespace {

constexpr int64_t kMostRows = 1024;   // by then, packing B again costs nothing worth saving
constexpr int64_t kMostDepth = 1024;  // a panel of the widest tile then fills the largest block
constexpr int64_t kMostDirectDepth = 8192;  // where nothing is copied
constexpr int64_t kStripBytes = 16 << 10;
constexpr int64_t kLargestStep = 16;  // of row_step(), on any ISA
// Any of a strip's distances may be in doubt.
constexpr int64_t kMostDoubts = kLargestStep * kMostBlockColumns;
constexpr int64_t kMostOrderedRows = 2;
constexpr int64_t kLeastScreenedFeatures = 32;
constexpr int64_t kLanesPerStray = 8, kLeastStrayFeatures = 32;
constexpr int64_t kMostTallFeatures = 256;

struct PairedBlocking {
  // A panel of B must stay in the first-level cache. A few misses cost less than a second pass.
  int64_t most_depth, most_in_one_pass;
  // Each panel is fetched once for a strip. With few features, storing into many rows costs more.
  int64_t least_rows, most_rows;

  int64_t deepest(int64_t features) const {
    return features <= most_in_one_pass ? most_in_one_pass : most_depth;
  }
  int64_t rows(int64_t depth) const { return std::clamp(depth / 2, least_rows, most_rows); }
  constexpr bool fits() const { return most_rows * most_in_one_pass <= kLargestStep * kMostDepth; }
};
constexpr PairedBlocking kPairedOnAvx2{160, 160, 32, 64}, kPairedOnAvx512{128, 144, 112, 112};
static_assert(kPairedOnAvx2.fits() && kPairedOnAvx512.fits());  // into unit_a

template <class T>
constexpr DType kComputed = std::is_same_v<T, float> ? DType::f32 : DType::f64;

template <class T>
const DistanceKernels<T>& kernels_for(Isa isa) {
  if constexpr (std::is_same_v<T, float>) {
    return distance_f32_for(isa);
  } else {
    return distance_f64_for(isa);
  }
}

// Compares the cycles that the two paths take, by a model fitted to `cdist_throughput` with AVX2.
bool packing_pays(int64_t m, int64_t k, int64_t n, int64_t lanes, int64_t group, bool ready) {
  const double vectors = divide_up(k, lanes), chunks = divide_up(n, lanes);
  const double transposing = ready ? 0 : vectors * (1.5 * chunks * lanes + 2 * n);
  const double packed = transposing + m * (n * std::max(0.6 * vectors, 0.85) + 2 * vectors + 3);
  const double pairs = 1.0 * std::min(m, k) * divide_up(std::max(m, k), group) * group;
  const double per_chunk = chunks > 128 ? 1.4 : 0.8;  // a group then outgrows the first-level cache
  const double direct = pairs * (per_chunk * chunks + (m > k ? 3 : 2.3));
  return packed < direct;
}

int64_t whole_steps(int64_t value, int64_t step) { return std::max(step, value / step * step); }

int64_t even_depth(int64_t features, int64_t most) {
  if (features <= most) return features;
  return divide_up(divide_up(features, divide_up(features, most)), 16) * 16;
}

}  // namespace

template <class T>
struct DistanceBlocks<T>::Scratch {
  static constexpr int64_t kBlock = kLargestDistanceBlock / sizeof(T);
  T panels[kBlock];
  T values[kBlock];  // for a reader
  T unit_b[kBlock];  // these two are for rows that are widened or normalised
  T unit_a[kLargestStep * kMostDepth];
  UnitScale<T> a_scales[kMostRows];
  UnitScale<T> b_scales[kMostBlockColumns];
  // The rest is for the expansion: a panel of B or a strip of A, and the rows' sizes.
  T centred[kBlock / kMostDepth * centred_stride(kMostDepth)];
  T a_squares[kMostRows], a_limits[kMostRows];
  T b_squares[kMostBlockColumns], b_limits[kMostBlockColumns];
  int32_t doubtful[kMostDoubts];
};

template <class T>
DistanceBlocks<T>::DistanceBlocks(const DistanceSettings& settings, Points a, Points b,
                                  DistancePlan plan)
    : kernels_(kernels_for<T>(settings.isa)),
      metric_(settings.metric),
      tuning_(std::is_same_v<T, float> ? settings.f32 : settings.f64),
      isa_(settings.isa),
      expansion_kind_(settings.expansion),
      a_(a),
      b_(b),
      plan_(plan),
      features_(a.features),
      packs_(plan.in_order ? a.count > kMostOrderedRows
                           : packing_pays(a.count, b.count, features_, kernels_.lanes,
                                          kernels_.group, plan.panels)) {
  const bool copies = metric_.unit_rows || a.dtype != kComputed<T> || b.dtype != kComputed<T>;
  cut_into_blocks(even_depth(features_, packs_ || copies ? kMostDepth : kMostDirectDepth));
  if (!packs_ && !copies) {
    // Nothing is copied, so only the distances need room, and long blocks stream best.
    width_ = std::min(kMostBlockColumns, divide_up(b_.count, column_step()) * column_step());
    height_ = whole_steps(2 * kStripBytes / sizeof(T) / width_, row_step());
  }
}

template <class T>
void DistanceBlocks<T>::cut_into_blocks(int64_t depth) {
  constexpr int64_t kSize = sizeof(T);
  depth_ = depth;
  const int64_t widest =
      whole_steps(std::min(tuning_.block_size / kSize / depth_, kMostBlockColumns), column_step());
  // All are as wide, since even a narrow block takes a whole pass over A.
  const int64_t blocks = std::max<int64_t>(1, divide_up(b_.count, widest));
  width_ = divide_up(divide_up(b_.count, column_step()), blocks) * column_step();
  height_ = whole_steps(kStripBytes / kSize / std::max(width_, depth_), row_step());
}

template <class T>
Buffer DistanceBlocks<T>::pack_all(const DistanceSettings& settings, Points b) {
  if (b.features > kMostDepth) return {};
  const DistanceBlocks blocks(settings, b, b);
  const int64_t step = blocks.kernels_.tile_columns;
  Buffer panels(divide_up(b.count, step) * step * b.features * sizeof(T));
  std::vector<T> copy(step * b.features);
  std::vector<UnitScale<T>> scales(step);
  for (int64_t first = 0; first < b.count; first += step) {
    const Range rows{first, std::min(step, b.count - first)};
    blocks.kernels_.pack(blocks.stage(b, rows, {0, b.features}, scales.data(), copy.data()),
                         b.features, static_cast<T*>(panels.data()) + first * b.features);
  }
  return panels;
}

template <class T>
bool DistanceBlocks<T>::try_expansion() {
  if (expansion_kind_ == ExpansionKind::none || metric_.term != Term::square || !packs_ ||
      plan_.in_order || plan_.panels || features_ > Expansion<T>::kMostFeatures)
    return false;
  const bool pairs = expansion_kind_ == ExpansionKind::paired;
  const PairedBlocking& paired = isa_ == Isa::avx2 ? kPairedOnAvx2 : kPairedOnAvx512;
  const int64_t depth = pairs ? even_depth(features_, paired.deepest(features_)) : depth_;
  auto expansion = (pairs ? paired_expansion<T> : plain_expansion<T>)(kernels_, features_, depth);
  if (!expansion) return false;
  constexpr int64_t kSamples = Expansion<T>::kSamples;
  std::vector<T> samples, copy;
  samples.reserve(2 * kSamples * features_);
  // At different places, since A and B are often the same points, and at uneven steps, since
  // clusters may take turns.
  std::minstd_rand random;
  for (const auto& [input, quarter] : {std::pair{a_, 1}, std::pair{b_, 3}}) {
    const int64_t choices = std::max<int64_t>(1, input.count / (4 * kSamples));
    for (int64_t i = 0; i < kSamples; ++i) {
      const int64_t first = (4 * i + quarter) * input.count / (4 * kSamples);
      const T* row = whole_row(input, first + random() % choices, copy);
      samples.insert(samples.end(), row, row + features_);
    }
  }
  if (!expansion->fit(samples)) return false;
  expansion_ = std::move(expansion);
  cut_into_blocks(depth);
  if (pairs) height_ = whole_steps(std::min(paired.rows(depth), kMostDoubts / width_), row_step());
  return true;
}

template <class T>
int DistanceBlocks<T>::workers(const Parallel& parallel) const {
  const double work = static_cast<double>(a_.count) * b_.count * features_;
  if (work < tuning_.parallel_threshold) return 1;
  return std::min<int64_t>(parallel.workers(), tuning_.max_workers);
}

template <class T>
int64_t DistanceBlocks<T>::most_written_rows() const {
  return whole_steps(kMostRows, row_step());
}

template <class T>
int64_t DistanceBlocks<T>::most_streamed_rows() const {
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

// Those features of those rows: in place, or a copy that is widened, or normalised for the cosine.
template <class T>
Rows<T> DistanceBlocks<T>::stage(Points input, Range rows, Range features, UnitScale<T>* scales,
                                 T* copy) const {
  const Rows<T> copied{copy, rows.count, features.count};
  const bool narrow = input.dtype != kComputed<T>;
  if (narrow) input.widen(rows, features, isa_, copy);
  const Rows<T> part =
      narrow ? copied
             : Rows<T>{reinterpret_cast<const T*>(input.row(rows.first)) + features.first,
                       rows.count, features_};
  if (!metric_.unit_rows) return part;
  if (features.first == 0 && narrow && features.count < features_) {
    std::vector<T> whole(features_);
    for (int64_t i = 0; i < rows.count; ++i) {
      input.widen({rows.first + i, 1}, {0, features_}, isa_, whole.data());
      kernels_.measure({whole.data(), 1, features_}, features_, scales + i);
    }
  } else if (features.first == 0) {
    kernels_.measure(part, features_, scales);
  }
  kernels_.normalize(part, features.count, scales, copy);
  return copied;
}

template <class T>
const T* DistanceBlocks<T>::whole_row(Points input, int64_t row, std::vector<T>& copy) const {
  if (input.dtype == kComputed<T> && !metric_.unit_rows)
    return reinterpret_cast<const T*>(input.row(row));
  copy.resize(features_);
  UnitScale<T> scale;
  return stage(input, {row, 1}, {0, features_}, &scale, copy.data()).data;
}

template <class T>
void DistanceBlocks<T>::expand(const DistanceBlock<T>& block, Range features, const Side& a,
                               const Side& b, bool measured, Scratch& scratch) const {
  const std::span doubts = expansion_->multiply(block, features, {a.sizes, b.sizes, measured},
                                                scratch.centred, scratch.doubtful);
  std::vector<T> copy_of_a, copy_of_b;
  const auto row_of = [&](Points input, const Side& side, int64_t row, std::vector<T>& copy) {
    return depth_ == features_ ? side.staged.data + row * side.staged.stride
                               : whole_row(input, side.first + row, copy);
  };
  const T* own = nullptr;
  int64_t last_row = -1;
  for (const int32_t place : doubts) {
    const int64_t row = place / kPlacesInRow, column = place % kPlacesInRow;
    if (std::exchange(last_row, row) != row) own = row_of(a_, a, row, copy_of_a);
    block.out[row * block.out_stride + column] =
        kernels_.one_pair(own, row_of(b_, b, column, copy_of_b), features_, block.finish);
  }
}

// The rows of A after the strip. The last few strips share the next block of B between them.
template <class T>
uintptr_t DistanceBlocks<T>::needed_next(Range strip, int64_t end_of_rows, Range points) const {
  // Parts of rows are no stream, so the same lines are fetched again, at no cost.
  if (depth_ < features_) return reinterpret_cast<uintptr_t>(a_.data);
  const int64_t sharers = kernels_.tile_columns / kRowsFetched;
  const int64_t place = sharers - divide_up(end_of_rows - strip.first, kernels_.tile_rows);
  if (place < 0) return reinterpret_cast<uintptr_t>(a_.row(strip.end()));
  const void* b = plan_.panels ? plan_.panels : b_.data;
  const int64_t row_bytes = plan_.panels ? features_ * sizeof(T) : b_.row_bytes();
  return reinterpret_cast<uintptr_t>(b) +
         (points.end() + place * points.count / sharers) * row_bytes;
}

template <class T>
void DistanceBlocks<T>::finish_minkowski(Range rows, Range columns, T* values,
                                         int64_t stride) const {
  std::vector<T> wide_a, wide_b;
  for (int64_t row = rows.first; row < rows.end(); ++row, values += stride) {
    const T* a = whole_row(a_, row, wide_a);
    for (int64_t i = 0; i < columns.count; ++i) {
      const T sum = metric_.twice_p ? values[i] : 0;
      const T* b = is_in_range(sum) ? nullptr : whole_row(b_, columns.first + i, wide_b);
      values[i] = minkowski(sum, a, b, features_, metric_);
    }
  }
}

template <class T>
void DistanceBlocks<T>::write(Range rows, Range columns, T* matrix) const {
  const int64_t strays = columns.count % kernels_.lanes;
  const bool in_place = !metric_.unit_rows && a_.dtype == kComputed<T> && b_.dtype == kComputed<T>;
  if (!packs_ || !in_place || expansion_ || depth_ < features_ || metric_.term == Term::power ||
      strays == 0 || strays * kLanesPerStray > kernels_.lanes || rows.count < kernels_.lanes ||
      features_ < kLeastStrayFeatures) {
    return compute(rows, columns, matrix, nullptr);
  }
  compute(rows, {columns.first, columns.count - strays}, matrix, nullptr);

  // A column or two would leave most of a vector idle, so there the lanes take rows of A.
  T* values = static_cast<Scratch*>(worker_scratch())->values;
  const int64_t first = columns.end() - strays;
  DistanceBlock<T> block;
  block.a = {reinterpret_cast<const T*>(b_.row(first)), strays, features_};
  block.b = {reinterpret_cast<const T*>(a_.row(rows.first)), rows.count, features_};
  block.features = features_;
  block.out = values, block.out_stride = rows.count;
  block.resume = false, block.finish = metric_.finish, block.twice_p = metric_.twice_p;
  kernels_.ordered[static_cast<int>(metric_.term)](block);
  for (int64_t column = first; column < columns.end(); ++column) {
    for (int64_t row = rows.first; row < rows.end(); ++row)
      matrix[row * b_.count + column] = *values++;
  }
}

template <class T>
void DistanceBlocks<T>::compute(Range rows, Range columns, T* matrix,
                                const DistanceReader<T>* reader) const {
  static_assert(sizeof(Scratch) <= kScratchBytes);
  Scratch& scratch = *static_cast<Scratch*>(worker_scratch());
  const auto kernel = (packs_           ? kernels_.packed
                       : plan_.in_order ? kernels_.ordered
                                        : kernels_.direct)[static_cast<int>(metric_.term)];
  const bool vectorised = metric_.term != Term::power || metric_.twice_p;
  const Finish finish = reader && metric_.finish == Finish::root ? Finish::none : metric_.finish;

  // The roots of a strip's last tile have no other tile to hide behind, so they want few strips.
  const bool tall = finish == Finish::root && packs_ && features_ <= kMostTallFeatures &&
                    a_.dtype == kComputed<T> && !expansion_;
  const int64_t height = tall ? std::max(height_, 5 * row_step()) : height_;

  DistanceBlock<T> block;
  block.out_stride = reader ? width_ : b_.count;
  block.twice_p = metric_.twice_p;
  block.prefetches_streams = !this_cpu().streams_unaided;
  T unwanted[kMostOrderedRows];
  const bool screens = reader && plan_.in_order && !packs_ && depth_ == features_ &&
                       features_ >= kLeastScreenedFeatures;
  if (screens) block.unwanted = unwanted;
  for (int64_t column = columns.first; column < columns.end(); column += width_) {
    const Range points{column, std::min(width_, columns.end() - column)};
    for (int64_t feature = 0; feature < features_; feature += depth_) {
      const Range features{feature, std::min(depth_, features_ - feature)};
      const bool last = features.end() == features_;
      block.features = features.count;
      block.resume = feature > 0;
      block.finish = last ? finish : Finish::none;
      Side b{column, {}, {scratch.b_squares, scratch.b_limits}};
      if (packs_ && plan_.panels) {
        block.b = {static_cast<const T*>(plan_.panels) + column * features_, points.count, 0};
      } else {
        block.b = b.staged = stage(b_, points, features, scratch.b_scales, scratch.unit_b);
        if (packs_ && vectorised) {
          expansion_
              ? expansion_->pack(b.staged, features, scratch.centred, scratch.panels, b.sizes)
              : kernels_.pack(b.staged, features.count, scratch.panels);
          block.b.data = scratch.panels;
        }
      }
      for (int64_t done = 0; done < rows.count; done += height) {
        const Range strip{rows.first + done, std::min(height, rows.count - done)};
        const Rows<T> a = stage(a_, strip, features, scratch.a_scales + done, scratch.unit_a);
        // A copy of the whole would read two fresh stores as one, and so wait for all earlier ones.
        block.a.data = a.data, block.a.count = strip.count, block.a.stride = a.stride;
        block.out = reader ? scratch.values + (depth_ < features_ ? done * width_ : 0)
                           : matrix + strip.first * b_.count + column;
        for (int64_t row = 0; screens && row < strip.count; ++row)
          unwanted[row] = reader->unwanted(strip.first + row, column);
        if (packs_) block.ahead = needed_next(strip, rows.end(), points);
        if (expansion_) {
          const RowSizes<T> sizes{scratch.a_squares + done, scratch.a_limits + done};
          expand(block, features, {strip.first, a, sizes}, b, column > columns.first, scratch);
        } else if (vectorised) {
          kernel(block);
        }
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
