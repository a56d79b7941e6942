// How large the codes of a run may be, for its sums to fit in 16 bits.
//
// By Cauchy and Schwarz, a sum is at most the length of its codes times the length of its weights.
// A run has two sums, or lanes, which take its pairs in turn.
#pragma once

#include "kernels/gemm/words.h"

namespace ow::gemm::OW_ISA {

inline void study_weights(const Operand& b, int64_t columns, int depth, RunFacts& facts) {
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
}

}  // namespace ow::gemm::OW_ISA
