// Finds the scales and sums that crossing needs of constant floats, and their worst column.
#pragma once

#include <type_traits>

#include "kernels/gemm/crossed_proof.h"

namespace ow::gemm::OW_ISA {

// With fewer, a model waits for its weights too much to gain, and loses a tenth on a shared core.
inline constexpr int kLeastRows = kLanes == 16 ? 20 : 16;
// With fewer rows, copying most panels costs more than crossing saves.
inline constexpr int kLeastRowsForCopies = kLanes == 16 ? 24 : 48;

template <class Panel>
OW_INLINE Words weights_at(const char* panel, uint64_t k, int vector) {
  return Panel::load(panel + k / Panel::kParts * Panel::kRowBytes, vector, k % Panel::kParts);
}

// A panel is left unscaled if its columns' mean sizes are all near the common size. This picks the
// size that spares the most panels. Sizes are counted in steps of about a quarter of an octave.
class SizePoll {
 public:
  void vote(const Words (&means)[kPanelVectors]) {
    const Span span = spared_at(means);
    for (int step = span.first; step <= span.last; ++step) ++votes_[step - kFirstStep];
  }

  // The middle of the first run of best steps.
  void close() {
    int first = 0;
    for (int i = 0; i < kSteps; ++i) first = votes_[i] > votes_[first] ? i : first;
    int last = first;
    while (last + 1 < kSteps && votes_[last + 1] == votes_[first]) ++last;
    chosen_ = kFirstStep + (first + last) / 2;
  }

  float size() const { return __builtin_bit_cast(float, chosen_ << kShift); }
  bool spares(const Words (&means)[kPanelVectors]) const {
    const Span span = spared_at(means);
    return span.first <= chosen_ && chosen_ <= span.last;
  }

 private:
  static constexpr int kShift = 21;  // from a float's bits to its step
  static constexpr int kReach = 6;   // a factor of about 3 either way
  // Within 2^20 of 1, so that the product of a row's and a column's scale is a normal number.
  static constexpr int kFirstStep = (127 - 20) * 4, kSteps = 2 * 20 * 4 + 1;

  struct Span {
    int first = kFirstStep, last = kFirstStep + kSteps - 1;
  };
  static Span spared_at(const Words (&means)[kPanelVectors]) {
    Span span;
    for (const float mean : __builtin_bit_cast(Columns, means).means) {
      if (mean == 0) continue;
      const int step = (__builtin_bit_cast(int32_t, mean) + (1 << (kShift - 1))) >> kShift;
      if (step - kReach > span.first) span.first = step - kReach;
      if (step + kReach < span.last) span.last = step + kReach;
    }
    return span;
  }
  struct Columns {
    float means[kPanelColumns];
  };

  int64_t votes_[kSteps] = {};
  int32_t chosen_;
};

// One vector of a panel's columns, whose mean size is 0 if they are empty.
template <class Panel>
void study_columns(const char* panel, int v, const Crossing& crossing, Words means, Words down,
                   CrossedWeights::Panel& found, WorstColumn& worst) {
  // GCC keeps a vector that is wider than the registers in memory.
  typedef double Doubles __attribute__((vector_size(sizeof(Words))));
  typedef float Floats __attribute__((vector_size(sizeof(Words) / 2)));
  struct Parts {
    Floats of[2];
  };
  const auto wide = [](Words x, int part) OW_INLINE_LAMBDA {
    return __builtin_convertvector(__builtin_bit_cast(Parts, x).of[part], Doubles);
  };
  const Words zero = Words::zero(), one = Words::broadcast(1);
  const Mask<float> empty = equal(means, zero);
  const Words cap = select(empty, one, means) * Words::broadcast(kColumnCap);
  const Words up = one / select(empty, one, down);

  Words capped = zero, own = zero;
  Doubles low{}, high{};
  for (int k = 0; k < crossing.depth; ++k)
    capped = capped + lesser(abs(weights_at<Panel>(panel, k, v)), cap);
  for (int i = 0; i < crossing.stretches * kLanes; ++i) {
    const int k = i / kLanes * kStretchWords + i % kLanes * kBetweenPairs;
    const Words weights = weights_at<Panel>(panel, k, v);
    const Words partners = weights_at<Panel>(panel, k + kWithinPair, v);
    const Words roundings = Words::broadcast(crossing.roundings(i / kLanes, i % kLanes));
    own = mul_add(abs(weights * partners), roundings, own);
    low += wide(weights, 0) * wide(partners, 0), high += wide(weights, 1) * wide(partners, 1);
  }
  found.up[v] = up, found.down[v] = select(empty, zero, down);
  const Parts products{
      {__builtin_convertvector(low, Floats), __builtin_convertvector(high, Floats)}};
  found.products[v] = __builtin_bit_cast(Words, products) * up * up;
  const auto meet = [&](float& greatest, Words values) OW_INLINE_LAMBDA {
    greatest = max_lanes(greater(select(empty, zero, values), Words::broadcast(greatest)));
  };
  meet(worst.inverse_cap, down / cap);
  meet(worst.excess, own * up / cap);
  meet(worst.shortfall, Words::broadcast(crossing.depth) - capped / cap);
}

// Returns false, if one of the panel's columns cannot be crossed.
template <class Panel>
bool find_means(const char* panel, int depth, Words (&means)[kPanelVectors]) {
  Words totals[kPanelVectors] = {};
  for (int k = 0; k < depth; ++k) {
    OW_UNROLLED
    for (int v = 0; v < kPanelVectors; ++v)
      totals[v] = totals[v] + abs(weights_at<Panel>(panel, k, v));
  }
  for (int v = 0; v < kPanelVectors; ++v) {
    means[v] = totals[v] / Words::broadcast(depth);
    if (!(equal(totals[v], Words::zero()) | is_moderate(means[v])).all()) return false;
  }
  return true;
}

// Whether a row of normally distributed numbers would pass.
inline bool admits_normal_row(const CrossedWeights& weights, const Crossing& crossing) {
  constexpr float kNormalCapped = 0.546f;
  const Words size = Words::broadcast(weights.size);
  const float own = crossing.stretches * kLanes * crossing.roundings(kBlockStretches / 2, 0);
  return weights.worst
      .admits(crossing, size * size * Words::broadcast(own), size * Words::broadcast(kRowCap),
              size * Words::broadcast(kNormalCapped * crossing.depth))
      .any();
}

template <class Panel>
int study_floats(const PassWeights& weights, char* findings) {
  const Crossing crossing(weights.depth);
  if (crossing.blocks < 2)
    return kUnsuited;  // the last pass of a very deep product can be so short
  CrossedWeights& all = *reinterpret_cast<CrossedWeights*>(findings);
  auto* found = reinterpret_cast<CrossedWeights::Panel*>(findings + sizeof(CrossedWeights));
  const int64_t panels = (weights.columns + kPanelColumns - 1) / kPanelColumns;
  const auto panel_at = [&](int64_t i) { return weights.panels + i * weights.panel_bytes; };

  // The means wait in `up` until their scales are known.
  SizePoll poll;
  for (int64_t i = 0; i < panels; ++i) {
    if (!find_means<Panel>(panel_at(i), weights.depth, found[i].up)) return kUnsuited;
    poll.vote(found[i].up);
  }
  poll.close();
  all.size = poll.size();

  int64_t copies = 0;
  for (int64_t i = 0; i < panels; ++i) {
    found[i].needs_copy = !std::is_same_v<Panel, PlainPanel<float>> || !poll.spares(found[i].up);
    copies += found[i].needs_copy;
    for (int v = 0; v < kPanelVectors; ++v) {
      const Words means = found[i].up[v];
      const Words down = found[i].needs_copy ? excess_over(all.size, means) : Words::broadcast(1);
      study_columns<Panel>(panel_at(i), v, crossing, means, down, found[i], all.worst);
    }
  }
  if (!admits_normal_row(all, crossing)) return kUnsuited;
  return 4 * copies > panels ? kLeastRowsForCopies : kLeastRows;
}

}  // namespace ow::gemm::OW_ISA
