// The inner loop of crossing on AVX-512. Of each three chunks of the depth, the first two are
// crossed and the third is plain, which gives the adders and the multipliers the same amount to do.
#pragma once

#include "kernels/gemm/crossed.h"

namespace ow::gemm::OW_ISA {

inline constexpr int kTripleWords = 3 * kChunkWords;
static_assert(kChunkWords == kLanes);

// One word of each of the three chunks. b(chunk, vector) gives B.
template <class Form, int Rows, class B>
OW_INLINE void add_crossed(Words (&sums)[Rows][kPanelVectors], const float* a, const B& b) {
  const auto of_a = [&](int chunk, int row)
                        OW_INLINE_LAMBDA { return splat(a[(chunk * Rows + row) * kChunkWords]); };
  Words held[3][kPanelVectors];
  each_sum(held,
           [&](Words& word, int chunk, int at) OW_INLINE_LAMBDA { word = b(chunk, at / kLanes); });
  // A sum's plain term comes some rows after its crossed one. Waiting for it would cost 5%.
  // Integers may be summed in any order, so the first rows take the last ones' plain terms.
  constexpr bool kWraps = Form::kDepth > 1;
  constexpr int kLag = kWraps ? Rows / 2 : 2;
  OW_UNROLLED
  for (int r = 0; r < Rows + (kWraps ? 0 : kLag); ++r) {
    const int late = kWraps ? (r + kLag) % Rows : r - kLag;
    Words first, second, third;
    if (r < Rows) first = of_a(0, r), second = of_a(1, r);
    if (late >= 0) third = of_a(2, late);
    OW_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v) {
      if (r < Rows) {
        Words left = Form::cross(first, held[1][v]), right = Form::cross(second, held[0][v]);
        sums[r][v] = Form::multiply_add(left, right, sums[r][v]);
      }
      if (late >= 0) sums[late][v] = Form::multiply_add(third, held[2][v], sums[late][v]);
    }
  }
}

// A tile's `ahead`, three steps at a time, and the next triple of its A, all of whose lines the
// first word will want. That gains a little on the tile, so as to reach the next one's across the
// plan.
template <int Rows>
class CrossedFetcher {
 public:
  // A step of it is for that many words.
  OW_INLINE CrossedFetcher(const Tile& tile, int64_t panel, int words)
      : place_(tile.ahead.first + panel * tile.ahead.panel_bytes),
        step_(tile.ahead.step / words),
        a_(tile.a + Rows * kTripleWords) {}

  OW_INLINE bool is_slow() const { return 3 * step_ <= 64; }

  template <bool kSlow>
  OW_INLINE void step() {
    OW_UNROLLED
    for (int i = 0; i < (kSlow ? 1 : 3); ++i) __builtin_prefetch(place_ + i * step_);
    place_ += 3 * step_;
    read_ahead<(Rows > 4 ? 128 : 64)>(a_, 0);
    a_ += 3 * Rows + 2;
  }
  OW_INLINE void word() { __builtin_prefetch(place_), place_ += step_; }

 private:
  const char* place_;
  int64_t step_;
  const float* a_;
};

// The same on three whole chunks. b(word, chunk, vector) gives B.
template <class Form, int Rows, class B>
OW_INLINE void add_triple(Words (&sums)[Rows][kPanelVectors], const float* a,
                          CrossedFetcher<Rows>& fetcher, const B& b) {
  const auto all = [&]<bool kSlow>() OW_INLINE_LAMBDA {
    OW_NOT_UNROLLED
    for (int64_t word = 0; word < kChunkWords; ++word) {
      add_crossed<Form>(sums, a + word,
                        [&](int chunk, int v) OW_INLINE_LAMBDA { return b(word, chunk, v); });
      fetcher.template step<kSlow>();
    }
  };
  fetcher.is_slow() ? all.template operator()<true>() : all.template operator()<false>();
}

}  // namespace ow::gemm::OW_ISA
