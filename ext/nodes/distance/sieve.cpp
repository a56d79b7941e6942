#include "nodes/distance/sieve.h"

#include <cstring>

#include "runtime/cpu.h"

namespace ow {
namespace {

constexpr int64_t kBlock = 256;  // points that meet all the queries before the next ones do
constexpr int64_t kGathered = 16;
constexpr int64_t kFewQueries = 3;  // for so few, memory sets the pace
constexpr int64_t kCodeChunk = 4 * gemm::kChunkWords;

// The list of candidates is thinned out once it is this long.
int64_t patience(int64_t k) { return 96 + 6 * k; }
double exact_cycles(int64_t features) { return 100 + 1.5 * features; }
double plain_cycles(int64_t queries, int64_t features) {
  return (features + 8.0) * (0.07 + 0.55 / queries);
}

// Sifting jumps about in these lines, which would make the hardware lose the stream.
void touch_in_order(const volatile char* line, const char* end) {
  for (; line < end; line += 64) {
    [[maybe_unused]] const char byte = *line;
  }
}

template <class T>
class Sieve {
 public:
  Sieve(const DistanceSettings& settings, const CodedPoints& coded, Points queries, Points points,
        Range range, int64_t seen, Heaps<T> heaps)
      : settings_(settings),
        coded_(coded),
        coder_(coded.coder),
        tiles_(*coder_.method().kept.tiles),
        queries_(queries),
        points_(points),
        range_(range),
        heaps_(heaps),
        stride_(divide_up(queries.features, kCodeChunk) * kCodeChunk),
        one_stream_(this_cpu().streams_unaided && queries.count <= kFewQueries &&
                    coder_.panel_bytes() >= 4096),
        words_(stride_ / coder_.method().depth_per_word),
        capacity_(patience(heaps.k) + kBlock),
        packed_(queries.count * words_ * sizeof(float)),
        candidates_(queries.count * capacity_ * sizeof(Candidate)),
        gathered_(kGathered * points.row_bytes()),
        sums_(tiles_.most_rows * kBlock * sizeof(int32_t)) {
    std::vector<uint8_t> codes(queries.count * stride_);
    coder_.encode_queries(queries, kEpsilon, codes.data(), stride_, terms_);
    for (int64_t first = 0; first < queries.count; first += tiles_.most_rows) {
      coder_.method().pack_rows({&codes[first * stride_], DType::u8, stride_, 1}, tile_rows(first),
                                queries.features, packed(first));
    }
    for (int64_t query = 0; query < queries.count; ++query) {
      held_[query] = std::min(seen, heaps.k);
      waiting_[query] = 0;
      follow_heap(query);
    }
  }

  int64_t run() {
    const int64_t m = queries_.count, features = queries_.features;
    // In exact distances: what it may spend before it has gained, and what a block saves.
    // So many of them would come from memory, one at a time, and cost double.
    const double saved =
        m * (plain_cycles(m, features) - sieve_cycles(m, features)) / (2 * exact_cycles(features));
    const double allowed = m * (2 * kGathered + 8.0 * heaps_.k) + range_.count * saved / 16;
    const int64_t most = one_stream_ ? coder_.panel_columns() : kBlock;
    int64_t done = 0;
    while (done < range_.count && computed_ <= allowed + done * saved) {
      const int64_t count = std::min(most, range_.count - done);
      scan({range_.first + done, count});
      done += count;
    }
    for (int64_t query = 0; query < m; ++query) thin_out(query, 0);
    return range_.first + done;
  }

 private:
  static constexpr double kEpsilon = std::numeric_limits<T>::epsilon();

  int tile_rows(int64_t first) const {
    return std::min<int64_t>(tiles_.most_rows, queries_.count - first);
  }
  float* packed(int64_t query) const {
    return static_cast<float*>(packed_.data()) + query * words_;
  }
  Candidate* list(int64_t query) const {
    return static_cast<Candidate*>(candidates_.data()) + query * capacity_;
  }

  void scan(Range block) {
    const int64_t panel_bytes = coder_.panel_bytes(), m = queries_.count;
    const int64_t step = coder_.panel_columns() * coder_.method().depth_per_word;
    const char* const panels = coded_.panels + coder_.bytes_for(block.first);
    const int64_t next = block.end() + 2 * kBlock <= coded_.count ? coder_.bytes_for(kBlock) : 0;
    const Sifting sifting{static_cast<int32_t*>(sums_.data()),
                          kBlock,
                          panels + coder_.code_bytes(),
                          panel_bytes,
                          coder_.panel_columns(),
                          static_cast<int>(block.count)};
    const Sift sift = sift_kernel_for(settings_.isa);
    for (int64_t first = 0; first < m; first += tiles_.most_rows) {
      const int rows = tile_rows(first);
      // The last tile fetches the next block, and the others the next panel of this one.
      const int64_t ahead = !next              ? 0
                            : first + rows < m ? panel_bytes
                            : rows == m        ? 4 * panel_bytes
                                               : next;
      tiles_.of_rows[rows - 1]({.a = packed(first),
                                .b = {panels, step, panel_bytes},
                                .ahead = one_stream_
                                             ? gemm::Walk{panels, 0, 0}
                                             : gemm::Walk{panels + ahead, step, panel_bytes},
                                .depth = static_cast<int>(queries_.features),
                                .columns = sifting.points,
                                .bias = nullptr,
                                .earlier = nullptr,
                                .earlier_stride = 0,
                                .out = static_cast<float*>(sums_.data()),
                                .out_stride = kBlock,
                                .fetches_near = this_cpu().fetches_near,
                                .one_stream = one_stream_});
      if (one_stream_) touch_in_order(sifting.terms, panels + panel_bytes);
      for (int64_t query = first; query < first + rows; ++query) {
        waiting_[query] = sift(sifting, query - first, terms_[query].terms,
                               block.first - range_.first, list(query) + waiting_[query]) -
                          list(query);
        if (waiting_[query] > patience(heaps_.k)) thin_out(query, patience(heaps_.k) * 2 / 3);
      }
    }
  }

  // The most promising are computed first, since they bring the limit down for the others.
  void thin_out(int64_t query, int64_t most) {
    Candidate* const first = list(query);
    int64_t& count = waiting_[query];
    const auto worse = [](Candidate x, Candidate y) { return x.bound > y.bound; };
    for (int64_t batch = divide_up(heaps_.k, kGathered) * kGathered; count > most; batch *= 2) {
      const int64_t rest = std::max<int64_t>(count - batch, 0);
      if (rest) std::nth_element(first, first + rest, first + count, worse);
      for (int64_t at = rest; at < count; at += kGathered)
        compute(query, first + at, std::min(kGathered, count - at));
      follow_heap(query);
      const float limit = terms_[query].terms.limit;
      count = 0;
      for (int64_t at = 0; at < rest; ++at) {
        const Candidate candidate = first[count] = first[at];
        count += !(candidate.bound >= limit);
      }
    }
  }

  void compute(int64_t query, const Candidate* candidates, int64_t count) {
    const int64_t bytes = points_.row_bytes();
    const auto row = [&](int64_t i) { return points_.row(range_.first + candidates[i].point); };
    for (int64_t i = 0; i < count; ++i) {
      for (int64_t at = 0; at < std::min<int64_t>(bytes, 256); at += 64)
        __builtin_prefetch(row(i) + at);
    }
    for (int64_t i = 0; i < count; ++i)
      std::memcpy(static_cast<char*>(gathered_.data()) + i * bytes, row(i), bytes);
    T distances[kGathered];
    const Points gathered{gathered_.data(), points_.dtype, count, points_.features};
    DistanceBlocks<T>(settings_, queries_.part({query, 1}), gathered, {.in_order = true})
        .write({0, 1}, {0, count}, distances);
    NeighborHeap<T> heap = heaps_.of(query, held_[query]);
    for (int64_t i = 0; i < count; ++i)
      heap.offer({distances[i], range_.first + candidates[i].point}, heaps_.k);
    held_[query] = heap.size();
    computed_ += count;
  }

  void follow_heap(int64_t query) {
    if (held_[query] < heaps_.k) return;
    const T kth = heaps_.of(query, heaps_.k)[0].distance;
    terms_[query].terms.limit = coder_.limit(terms_[query], kth, kEpsilon);
  }

  const DistanceSettings& settings_;
  const CodedPoints& coded_;
  const Coder& coder_;
  const gemm::Tiles& tiles_;
  Points queries_, points_;
  Range range_;
  Heaps<T> heaps_;
  int64_t stride_;
  bool one_stream_;  // each panel is read to its end before the next, and nothing is prefetched
  int64_t words_, capacity_;
  CachedBuffer packed_, candidates_, gathered_, sums_;
  CodedQuery terms_[kMostSievedQueries];
  int64_t held_[kMostSievedQueries];
  int64_t waiting_[kMostSievedQueries];
  int64_t computed_ = 0;
};

}  // namespace

double sieve_cycles(int64_t queries, int64_t features) {
  return 0.6 + features * (0.028 + 0.14 / queries);
}

bool sieve_pays(int64_t points, int64_t features, int64_t k) {
  const double saved =
      plain_cycles(kMostSievedQueries, features) - sieve_cycles(kMostSievedQueries, features);
  return points * saved > (64 + 12.0 * k) * exact_cycles(features);
}

size_t sieve_bytes(int64_t queries, int64_t features, int64_t k) {
  const int64_t each = 5 * (features + kCodeChunk) + (patience(k) + kBlock) * sizeof(Candidate);
  return std::min(queries, kMostSievedQueries) * each +
         kGathered * (features * sizeof(double) + kBlock * sizeof(int32_t));
}

template <class T>
int64_t sieve(const DistanceSettings& settings, const CodedPoints& coded, Points queries,
              Points points, Range range, int64_t seen, Heaps<T> heaps) {
  return Sieve<T>(settings, coded, queries, points, range, seen, heaps).run();
}

template int64_t sieve(const DistanceSettings&, const CodedPoints&, Points, Points, Range, int64_t,
                       Heaps<float>);
template int64_t sieve(const DistanceSettings&, const CodedPoints&, Points, Points, Range, int64_t,
                       Heaps<double>);

}  // namespace ow
