// Shows, row by row, that crossing floats keeps a product's bound of (K + 2) eps S, for the sum S
// of all |a b|. A row for which it cannot is multiplied plainly.
//
// Rows and columns are scaled by powers of two, to a mean size near 1. The sums are set aside after
// every short block, so that no term is rounded more than n times. As |a0 + b1| |a1 + b0| is at
// most |a0 b0| + |a1 b1| + |a0 a1| + |b0 b1|, the error is at most (n S + Wa + Wb) eps / 2. Wa sums
// each |a0 a1| times the number of its roundings, and Wb likewise. So (2 K - n) S >= Wa + Wb is
// enough.
//
// S is not known, but has a floor. For any caps s and t, let p = min(|a| / s, 1) and
// q = min(|b| / t, 1). Since (1 - p)(1 - q) >= 0, S >= s t (sum of p - sum of (1 - q)).
#pragma once

#include "kernels/gemm/crossed.h"

namespace ow::gemm::OW_ISA {

inline constexpr int kBlockTriples = 2;

// Of a line's mean size.
inline constexpr float kRowCap = 0.7f, kColumnCap = 0.6f;

// How one pass's depth is summed: first the words that make no whole triple, and then the blocks.
struct Crossing {
  int depth, triples, blocks;

  OW_INLINE explicit Crossing(int all)
      : depth(all), triples(all / kTripleWords), blocks((triples - 1) / kBlockTriples + 1) {}

  OW_INLINE int crossed() const { return triples * kTripleWords; }

  // Of the pair at that word of that triple: the rest of its block, its two additions, the adding
  // up of blocks, and the same for the sum of a0 a1 or of b0 b1 that takes it away again.
  OW_INLINE float roundings(int triple, int word) const {
    const int steps_left = (kBlockTriples - triple % kBlockTriples) * kChunkWords - word;
    return 2 * steps_left + 2 + 2 * blocks + triples + 5;
  }

  // 2 K - n, less a margin for the roundings of this proof itself.
  OW_INLINE float allowance() const {
    const int most = 2 * kBlockTriples * kChunkWords + depth - crossed() + 2 + blocks;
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

OW_INLINE Words nearest_power_of_two(Words x) {
  return from_bits<float>(bits_of(x * Words::broadcast(1.41421356f)) & 0x7f800000);
}

// What is known of a pass's weights. One for each panel follows.
struct alignas(64) CrossedWeights {
  struct Panel {
    Words up[kPanelVectors], down[kPanelVectors];  // the columns' scales, and their inverses
    Words products[kPanelVectors];                 // the sums of b0 b1
  };

  WorstColumn worst;
};

template <class Panel>
OW_INLINE Words weights_at(const char* panel, uint64_t k, int vector) {
  return Panel::load(panel + k / Panel::kParts * Panel::kRowBytes, vector, k % Panel::kParts);
}

// One vector of a panel's columns. Returns false, if one of them cannot be crossed.
template <class Panel>
bool study_columns(const char* panel, int v, const Crossing& crossing, CrossedWeights::Panel& found,
                   WorstColumn& worst) {
  typedef double Doubles __attribute__((vector_size(2 * sizeof(Words))));
  typedef float Floats __attribute__((vector_size(sizeof(Words))));
  const auto wide = [](Words x) OW_INLINE_LAMBDA { return __builtin_bit_cast(Floats, x); };
  const Words zero = Words::zero(), one = Words::broadcast(1);
  const Words depth = Words::broadcast(crossing.depth);

  Words total = zero;
  for (int k = 0; k < crossing.depth; ++k) total = total + abs(weights_at<Panel>(panel, k, v));
  const Mask<float> empty = equal(total, zero);
  if (!(empty | is_moderate(total / depth)).all()) return false;
  const Words mean = select(empty, one, total / depth), cap = mean * Words::broadcast(kColumnCap);
  const Words down = nearest_power_of_two(mean), up = one / down;

  Words capped = zero, own = zero;
  Doubles products{};
  for (int k = 0; k < crossing.depth; ++k) {
    const Words weights = weights_at<Panel>(panel, k, v);
    capped = capped + lesser(abs(weights), cap);
    if (k >= crossing.crossed() || k % kTripleWords >= kChunkWords) continue;
    const Words partners = weights_at<Panel>(panel, k + kChunkWords, v);
    const Words roundings = Words::broadcast(crossing.roundings(k / kTripleWords, k % kChunkWords));
    own = mul_add(abs(weights * partners), roundings, own);
    products += __builtin_convertvector(wide(weights), Doubles) *
                __builtin_convertvector(wide(partners), Doubles);
  }
  found.up[v] = up, found.down[v] = select(empty, zero, down);
  found.products[v] =
      __builtin_bit_cast(Words, __builtin_convertvector(products, Floats)) * up * up;
  const auto meet = [&](float& greatest, Words values) OW_INLINE_LAMBDA {
    greatest = max_lanes(greater(select(empty, zero, values), Words::broadcast(greatest)));
  };
  meet(worst.inverse_cap, down / cap);
  meet(worst.excess, own * up / cap);
  meet(worst.shortfall, depth - capped / cap);
  return true;
}

template <class Panel>
bool study_floats(const PassWeights& weights, char* findings) {
  const Crossing crossing(weights.depth);
  WorstColumn& worst = reinterpret_cast<CrossedWeights*>(findings)->worst;
  auto* found = reinterpret_cast<CrossedWeights::Panel*>(findings + sizeof(CrossedWeights));
  for (int64_t panel = 0; panel * kPanelColumns < weights.columns; ++panel) {
    for (int v = 0; v < kPanelVectors; ++v) {
      const char* first = weights.panels + panel * weights.panel_bytes;
      if (!study_columns<Panel>(first, v, crossing, found[panel], worst)) return false;
    }
  }
  // It is worth trying if a row of normally distributed numbers would pass.
  constexpr float kNormalCapped = 0.546f;
  const float own = crossing.triples * kChunkWords * crossing.roundings(1, 0);
  return worst
      .admits(crossing, Words::broadcast(own), Words::broadcast(kRowCap),
              Words::broadcast(kNormalCapped * weights.depth))
      .any();
}

}  // namespace ow::gemm::OW_ISA
