// How large the codes of a run may be, for its sums to fit in 16 bits.
//
// By Cauchy and Schwarz, a sum is at most the length of its codes times the length of its weights.
// A run has two sums, or lanes, which take its pairs in turn.
#pragma once

#include "kernels/gemm/words.h"

namespace ow::gemm::OW_ISA {

// Runs come in these many lengths, each twice the last.
inline constexpr int kRunLengths = 4, kShortestRun = 16;
inline constexpr int kLongestRun = kShortestRun << (kRunLengths - 1);

// What is known of a pass's weights. The arrays follow it.
struct RunFacts {
  // For each length and each pair of codes, the greatest sum of squares that the pair's lane of
  // its run may have. They are padded to a whole number of the longest runs.
  uint16_t* limits[kRunLengths];
  float usual_limits[kRunLengths];
  int32_t* column_sums;  // padded to whole panels
  bool small;            // as for GemmKernels::small_integers

  static int pairs(int depth) { return (depth + kLongestRun - 1) / kLongestRun * kLongestRun / 2; }
  static int64_t bytes(int64_t columns, int depth) {
    return sizeof(RunFacts) + kRunLengths * pairs(depth) * sizeof(uint16_t) +
           (columns + kPanelColumns) * sizeof(int32_t);
  }
};

inline bool has_small_pairs(const Operand& b, int64_t columns, int64_t depth) {
  bool large = false;
  for (int64_t k = 1; k < depth && !large; k += 2) {
    const int8_t* second = static_cast<const int8_t*>(b.data) + k * b.depth_stride;
    const int8_t* first = second - b.depth_stride;
    for (int64_t i = 0; i < columns; ++i) large |= __builtin_abs(first[i] + second[i]) > 128;
  }
  return !large;
}

inline int study_runs(const PassWeights& weights, char* findings) {
  const Operand& b = weights.given;
  const int64_t columns = weights.columns;
  const int depth = weights.depth;
  RunFacts& facts = *reinterpret_cast<RunFacts*>(findings);
  uint16_t* next = reinterpret_cast<uint16_t*>(&facts + 1);
  for (uint16_t*& limits : facts.limits) limits = next, next += RunFacts::pairs(depth);
  facts.column_sums = reinterpret_cast<int32_t*>(next);
  facts.small = has_small_pairs(b, columns, depth);

  constexpr int kBlock = 64, kGroups = kLongestRun / kShortestRun;
  constexpr int32_t kGreatestSquare = INT16_MAX * INT16_MAX;
  for (int first = 0; first < depth; first += kLongestRun) {
    int32_t greatest[kRunLengths][kGroups][2] = {};
    for (int64_t column = 0; column < columns; column += kBlock) {
      const int count = at_most(columns - column, kBlock);
      int32_t squares[kGroups][2][kBlock] = {};
      int32_t* __restrict sums = facts.column_sums + column;
      for (int k = 0; k < at_most(depth - first, kLongestRun); ++k) {
        const int8_t* __restrict row =
            static_cast<const int8_t*>(b.data) + (first + k) * b.depth_stride + column;
        int32_t* own = squares[k / kShortestRun][k / 2 % 2];
        for (int i = 0; i < count; ++i) own[i] += row[i] * row[i], sums[i] += row[i];
      }
      for (int length = 0; length < kRunLengths; ++length) {
        for (int group = 0; group < kGroups; group += 1 << length) {
          for (int lane = 0; lane < 2; ++lane) {
            int32_t* own = squares[group][lane];
            const int32_t* half = squares[group + (1 << length) / 2][lane];
            for (int i = 0; length > 0 && i < kBlock; ++i) own[i] += half[i];
            int32_t most = greatest[length][group][lane];
            for (int i = 0; i < kBlock; ++i) most = own[i] > most ? own[i] : most;
            greatest[length][group][lane] = most;
          }
        }
      }
    }
    for (int length = 0; length < kRunLengths; ++length) {
      for (int pair = 0; pair < kLongestRun / 2; ++pair) {
        const int32_t most =
            greatest[length][2 * pair / kShortestRun >> length << length][pair % 2];
        // The sums of the codes' squares stop at UINT16_MAX.
        const int limit = at_most(kGreatestSquare / (most ? most : 1), UINT16_MAX - 1);
        facts.limits[length][first / 2 + pair] = limit;
        if (first + 2 * pair < depth) facts.usual_limits[length] += limit * 2.0f / depth;
      }
    }
  }
  return 0;
}

}  // namespace ow::gemm::OW_ISA
