// Shows, row by row, that crossing floats keeps a product's bound of (K + 2) eps S, for the sum S
// of all |a b|. A row for which it cannot is multiplied plainly.
//
// Rows and columns are scaled by powers of two, to about the same mean size. The sums are set aside
// after every short block, so that no term is rounded more than n times. As |a0 + b1| |a1 + b0| is
// at most |a0 b0| + |a1 b1| + |a0 a1| + |b0 b1|, the error is at most (n S + Wa + Wb) eps / 2. Wa
// sums each |a0 a1| times the number of its roundings, and Wb likewise. So (2 K - n) S >= Wa + Wb
// is enough.
//
// S is not known, but has a floor. For any caps s and t, let p = min(|a| / s, 1) and
// q = min(|b| / t, 1). Since (1 - p)(1 - q) >= 0, S >= s t (sum of p - sum of (1 - q)).
#pragma once

#include "kernels/gemm/crossed.h"

namespace ow::gemm::OW_ISA {

// A stretch of the depth has a pair for each lane. On AVX-512 it is a triple. On AVX2 the first two
// of each four words are a pair, since Zen 3 must read the weights in their order to keep pace.
inline constexpr int kStretchWords = kLanes == 16 ? 48 : 32;
inline constexpr int kBetweenPairs = kLanes == 16 ? 1 : 4, kWithinPair = kLanes == 16 ? 16 : 1;
inline constexpr int kSumsPerPair = kStretchWords / kLanes - 1;  // with its plain words
inline constexpr int kBlockStretches = kLanes == 16 ? 2 : 4;
inline constexpr int kBlockWords = kBlockStretches * kStretchWords;

// Of a line's mean size.
inline constexpr float kRowCap = 0.7f, kColumnCap = 0.6f;

// How one pass's depth is summed: first the words that make no whole stretch, and then the blocks.
struct Crossing {
  int depth, stretches, blocks;

  OW_INLINE explicit Crossing(int all)
      : depth(all), stretches(all / kStretchWords), blocks((stretches - 1) / kBlockStretches + 1) {}

  OW_INLINE int crossed() const { return stretches * kStretchWords; }

  // Of that pair of that stretch: the rest of its block, its two additions, the adding
  // up of blocks, and the same for the sum of a0 a1 or of b0 b1 that takes it away again.
  OW_INLINE float roundings(int stretch, int pair) const {
    const int pairs_left = (kBlockStretches - stretch % kBlockStretches) * kLanes - pair;
    return kSumsPerPair * pairs_left + 2 + 2 * blocks + stretches + 5;
  }

  // 2 K - n, less a margin for the roundings of this proof itself.
  OW_INLINE float allowance() const {
    const int most = kSumsPerPair * kBlockStretches * kLanes + depth - crossed() + 2 + blocks;
    return 0.99f * (2 * depth - most);
  }
};

// The worst of the scaled columns, in each respect.
struct WorstColumn {
  float inverse_cap = 0;  // 1 / t
  float excess = 0;       // Wb / t
  float shortfall = 0;    // the sum of 1 - q

  // Of scaled rows: their Wa, s, and sum of s p.
  OW_INLINE Mask<float> admits(const Crossing& crossing, Words own, Words cap, Words capped) const {
    const Words floor = capped - cap * Words::broadcast(shortfall + 1);
    return less(mul_add(own, Words::broadcast(inverse_cap), Words::broadcast(excess)),
                Words::broadcast(crossing.allowance()) * floor);
  }
};

// Lines of such a mean size are far from overflow and underflow. One with a NaN is not.
OW_INLINE Mask<float> is_moderate(Words mean) {
  return less(Words::broadcast(0x1p-40f), mean) & less(mean, Words::broadcast(0x1p40f));
}

// The power of two that is nearest to mean / size.
OW_INLINE Words excess_over(float size, Words mean) {
  return from_bits<float>(bits_of(mean * Words::broadcast(1.41421356f / size)) & 0x7f800000);
}

// What is known of a pass's weights. One for each panel follows.
struct alignas(64) CrossedWeights {
  struct Panel {
    Words up[kPanelVectors], down[kPanelVectors];  // the columns' scales, and their inverses
    Words products[kPanelVectors];                 // the sums of b0 b1
    bool needs_copy;                               // to scale or widen it
  };

  float size;  // to which rows and columns are scaled
  WorstColumn worst;
};

}  // namespace ow::gemm::OW_ISA
