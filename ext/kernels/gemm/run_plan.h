// Packs A so that sums of 16 bits are exact over a run of the depth.
//
// Each row of codes is taken less its mean. Where codes then pass their run's limit, or could
// saturate, a part of them is spilt, and multiplied separately.
#pragma once

#include "kernels/gemm/integers.h"
#include "kernels/gemm/run_limits.h"

namespace ow::gemm::OW_ISA {

// The weights are stored this much greater, since one operand must be unsigned.
inline constexpr int kWeightOffset = 128;

// The depth goes in groups, each as long as the shortest run.
inline constexpr int kGroupWords = kShortestRun / 4;

struct Spill {
  uint16_t word;
  uint16_t row;
  float codes;  // a word of them
};

// How one tile's rows are packed.
struct RunPlan {
  int32_t groups;  // in a run; 0 if the codes are too large for any
  union {
    int32_t spills;
    int32_t small;  // without runs: whether they are packed for SmallCodes, or else for Codes
  };
  struct {
    int32_t mean;
    int32_t first_sum;  // takes kWeightOffset out of the products that have no run to do it
  } rows[kTileRows];
};

// The parts of a tile's room. Without runs, the codes take all that comes before the plan.
struct RunRoom {
  float* codes;   // [group][row][kGroupWords]
  float* starts;  // [run][row]: the two sums that take kWeightOffset out of a run
  Spill* spills;
  RunPlan* plan;

  OW_INLINE RunRoom(const float* packed, int rows, int depth) {
    constexpr int kChunk = 4 * kChunkWords;
    const int words = rows * ((depth + kChunk - 1) / kChunk * kChunkWords);
    codes = const_cast<float*>(packed);
    starts = codes + words;
    spills = reinterpret_cast<Spill*>(starts + words / kGroupWords);
    plan = reinterpret_cast<RunPlan*>(codes + 2 * words);
  }
};

// The packing is the same for every width of tile, so it keeps to 256 bits.
using Bytes = __m256i;
inline constexpr int kBytes = sizeof(Bytes);

// Those of the row's codes that lie at and after `at`. Beyond the depth they are `filling`.
OW_INLINE Bytes load_codes(const uint8_t* row, int at, int depth, Bytes filling) {
  if (at >= depth) return filling;
  const Bytes codes = _mm256_loadu_si256(reinterpret_cast<const Bytes*>(row + at));
  if (at + kBytes <= depth) [[likely]]
    return codes;
  const Bytes places = _mm256_setr_epi64x(0x0706050403020100, 0x0f0e0d0c0b0a0908,
                                          0x1716151413121110, 0x1f1e1d1c1b1a1918);
  return _mm256_blendv_epi8(filling, codes,
                            _mm256_cmpgt_epi8(_mm256_set1_epi8(depth - at), places));
}

OW_INLINE uint32_t sum_of_words(Bytes words) {
  __m128i sum = _mm_add_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  sum = _mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0x4e));
  return _mm_cvtsi128_si32(_mm_add_epi32(sum, _mm_shuffle_epi32(sum, 0xb1)));
}

// Fills in the rows' means, and returns their mean variance.
inline float measure_rows(const Operand& a, int rows, int depth, RunPlan& plan) {
  const Bytes zero = _mm256_setzero_si256(), low = _mm256_set1_epi16(255);
  const float share = 1.0f / depth;
  float variance = 0;
  for (int row = 0; row < rows; ++row) {
    const uint8_t* codes = static_cast<const uint8_t*>(a.data) + row * a.line_stride;
    Bytes sums = zero, squares = zero;
    for (int at = 0; at < depth; at += kBytes) {
      const Bytes some = load_codes(codes, at, depth, zero);
      const Bytes even = _mm256_and_si256(some, low), odd = _mm256_srli_epi16(some, 8);
      sums = _mm256_add_epi32(sums, _mm256_sad_epu8(some, zero));
      squares = _mm256_add_epi32(
          squares, _mm256_add_epi32(_mm256_madd_epi16(even, even), _mm256_madd_epi16(odd, odd)));
    }
    const float mean = static_cast<int32_t>(sum_of_words(sums)) * share;
    variance += static_cast<int32_t>(sum_of_words(squares)) * share - mean * mean;
    plan.rows[row] = {static_cast<int32_t>(mean + 0.5f), 0};
  }
  return variance / rows;
}

// Joins the 16-bit lanes of all the words of a run, and leaves the result in each of them.
template <int kGroups, int kVectors, class Join>
OW_INLINE Bytes over_run(const Bytes (&parts)[kVectors], const Join& join) {
  Bytes all = parts[0];
  OW_UNROLLED
  for (int i = 1; i < kVectors; ++i) all = join(all, parts[i]);
  if (kGroups > 1) all = join(all, _mm256_permute2x128_si256(all, all, 1));
  all = join(all, _mm256_shuffle_epi32(all, 0x4e));
  return join(all, _mm256_shuffle_epi32(all, 0xb1));
}

// All that a byte holds for the larger code of each pair, and nothing for the other.
OW_INLINE Bytes most_to_spill(Bytes sizes) {
  const Bytes second_is_larger = _mm256_cmpgt_epi16(
      _mm256_srli_epi16(sizes, 8), _mm256_and_si256(sizes, _mm256_set1_epi16(255)));
  return _mm256_blendv_epi8(_mm256_set1_epi16(INT8_MAX), _mm256_set1_epi16(INT8_MAX << 8),
                            second_is_larger);
}

// Spills from whole runs of one row until they keep within their limits. Returns false, if that
// takes more spills than there are before `end`.
template <int kGroups, int kVectors>
OW_INLINE bool spill_excess(Bytes (&codes)[kVectors], Bytes mean, Bytes limits, int at, int row,
                            RunPlan& plan, Spill*& spill, const Spill* end) {
  const Bytes zero = _mm256_setzero_si256(), ones = _mm256_set1_epi8(1);
  for (;;) {
    Bytes above[kVectors], below[kVectors], sizes[kVectors], squares[kVectors], excess[kVectors];
    Bytes any = zero;
    OW_UNROLLED
    for (int i = 0; i < kVectors; ++i) {
      above[i] = _mm256_subs_epu8(codes[i], mean), below[i] = _mm256_subs_epu8(mean, codes[i]);
      sizes[i] = _mm256_or_si256(above[i], below[i]);
      const Bytes reach = _mm256_max_epi16(_mm256_maddubs_epi16(above[i], ones),
                                           _mm256_maddubs_epi16(below[i], ones));
      excess[i] = _mm256_subs_epu16(reach, _mm256_set1_epi16(INT8_MAX));
      squares[i] = _mm256_maddubs_epi16(sizes[i], sizes[i]);  // right wherever there is no excess
      any = _mm256_or_si256(any, excess[i]);
    }
    const Bytes beyond = _mm256_subs_epu16(
        over_run<kGroups>(
            squares, [](Bytes x, Bytes y) OW_INLINE_LAMBDA { return _mm256_adds_epu16(x, y); }),
        limits);
    any = _mm256_or_si256(any, beyond);
    if (_mm256_testz_si256(any, any)) [[likely]]
      return true;

    // The words with an excess spill, and so does the largest pair's of a lane beyond its limit.
    Bytes pairs[kVectors];
    OW_UNROLLED
    for (int i = 0; i < kVectors; ++i) pairs[i] = _mm256_maddubs_epi16(sizes[i], ones);
    const Bytes largest = over_run<kGroups>(
        pairs, [](Bytes x, Bytes y) OW_INLINE_LAMBDA { return _mm256_max_epi16(x, y); });
    OW_UNROLLED
    for (int i = 0; i < kVectors; ++i) {
      const Bytes reasons = _mm256_or_si256(
          excess[i], _mm256_and_si256(beyond, _mm256_cmpeq_epi16(pairs[i], largest)));
      const Bytes stays = _mm256_cmpeq_epi32(reasons, zero);
      const Bytes most = _mm256_andnot_si256(stays, most_to_spill(sizes[i]));
      const Bytes spilt =
          _mm256_sub_epi8(_mm256_min_epu8(above[i], most), _mm256_min_epu8(below[i], most));
      codes[i] = _mm256_sub_epi8(codes[i], spilt);
      float words[kBytes / 4];
      int32_t sums[kBytes / 4];
      _mm256_storeu_si256(reinterpret_cast<Bytes*>(words), spilt);
      _mm256_storeu_si256(
          reinterpret_cast<Bytes*>(sums),
          _mm256_madd_epi16(_mm256_maddubs_epi16(ones, spilt), _mm256_set1_epi16(kWeightOffset)));
      for (unsigned left = _mm256_movemask_ps(_mm256_castsi256_ps(stays)) ^ 255; left;
           left &= left - 1) {
        if (spill == end) return false;
        const int word = __builtin_ctz(left);
        *spill++ = {static_cast<uint16_t>((at + i * kBytes) / 4 + word), static_cast<uint16_t>(row),
                    words[word]};
        plan.rows[row].first_sum -= sums[word];
      }
    }
  }
}

// Returns false, if so many words spill that the runs would not pay.
template <int kLength>
bool pack_runs(const Operand& a, int rows, int depth, const RunFacts& facts, const RunRoom& room) {
  constexpr int kGroups = 1 << kLength, kVectors = (kGroups + 1) / 2;
  constexpr int kCodesPerSpill = 24;
  RunPlan& plan = *room.plan;
  Spill* spill = room.spills;
  const Spill* const end = spill + rows * depth / kCodesPerSpill;
  const int group_words = rows * kGroupWords;
  for (int at = 0; at < depth; at += kVectors * kBytes) {
    const Bytes limits =
        _mm256_loadu_si256(reinterpret_cast<const Bytes*>(facts.limits[kLength] + at / 2));
    const uint8_t* given = static_cast<const uint8_t*>(a.data);
    float* out = room.codes + at / kShortestRun * group_words;
    float* start = room.starts + at / (kGroups * kShortestRun) * rows;
    for (int row = 0; row < rows; ++row, given += a.line_stride, out += kGroupWords, ++start) {
      const Bytes mean = _mm256_set1_epi8(plan.rows[row].mean);
      Bytes codes[kVectors], sums[kVectors];
      OW_UNROLLED
      for (int i = 0; i < kVectors; ++i) codes[i] = load_codes(given, at + i * kBytes, depth, mean);
      if (!spill_excess<kGroups>(codes, mean, limits, at, row, plan, spill, end)) return false;
      OW_UNROLLED
      for (int i = 0; i < kVectors; ++i) {
        const Bytes centred = _mm256_sub_epi8(codes[i], mean);
        sums[i] = _mm256_maddubs_epi16(_mm256_set1_epi8(1), centred);
        if (i > 1 && at + i * kBytes >= depth) continue;
        _mm256_storeu2_m128(out + (2 * i + 1) * group_words, out + 2 * i * group_words,
                            _mm256_castsi256_ps(centred));
      }
      const __m256 starts = _mm256_castsi256_ps(_mm256_mullo_epi16(
          over_run<kGroups>(
              sums, [](Bytes x, Bytes y) OW_INLINE_LAMBDA { return _mm256_add_epi16(x, y); }),
          _mm256_set1_epi16(-kWeightOffset)));
      _mm_store_ss(start, _mm256_castps256_ps128(starts));
      if (kGroups == 1) _mm_store_ss(start + rows, _mm256_extractf128_ps(starts, 1));
    }
  }
  plan.groups = kGroups, plan.spills = spill - room.spills;
  return true;
}

// For Codes. Of each four, the even ones make one word and the odd ones the next.
inline void pack_split_codes(const Operand& a, int rows, int depth, const RunRoom& room) {
  const Bytes zero = _mm256_setzero_si256();
  const Bytes order = _mm256_set_epi64x(0x0f0d0e0c0b090a08, 0x0705060403010200, 0x0f0d0e0c0b090a08,
                                        0x0705060403010200);
  for (int row = 0; row < rows; ++row) {
    const uint8_t* given = static_cast<const uint8_t*>(a.data) + row * a.line_stride;
    Bytes* out = reinterpret_cast<Bytes*>(room.codes + row * kChunkWords);
    Bytes sums = zero;
    for (int at = 0; at < depth; at += kBytes, out += 2 * rows) {
      const Bytes codes = _mm256_shuffle_epi8(load_codes(given, at, depth, zero), order);
      _mm256_storeu_si256(out, _mm256_cvtepu8_epi16(_mm256_castsi256_si128(codes)));
      _mm256_storeu_si256(out + 1, _mm256_cvtepu8_epi16(_mm256_extracti128_si256(codes, 1)));
      sums = _mm256_add_epi32(sums, _mm256_sad_epu8(codes, zero));
    }
    room.plan->rows[row].first_sum = -kWeightOffset * static_cast<int32_t>(sum_of_words(sums));
  }
}

// In the longest runs that few codes would spill from, or else without runs.
inline void plan_rows(const Operand& a, int rows, int depth, const char* findings, float* packed) {
  const RunFacts& facts = *reinterpret_cast<const RunFacts*>(findings);
  constexpr float kMargin = 1.4f;               // of a usual limit over a usual sum of squares
  constexpr float kGreatestVariance = 46 * 46;  // beyond which too many pairs would saturate
  constexpr decltype(&pack_runs<0>) kPackers[kRunLengths] = {pack_runs<0>, pack_runs<1>,
                                                             pack_runs<2>, pack_runs<3>};
  const RunRoom room(packed, rows, depth);
  const float variance = measure_rows(a, rows, depth, *room.plan);
  int length = kRunLengths - 1;
  while (length > 0 &&
         kMargin * variance * (kShortestRun / 2 << length) > facts.usual_limits[length])
    --length;
  if (variance <= kGreatestVariance && kPackers[length](a, rows, depth, facts, room)) return;
  room.plan->groups = 0, room.plan->small = facts.small;
  if (facts.small) return pack_codes<SmallCodes>(a, rows, depth, packed);
  pack_split_codes(a, rows, depth, room);
}

}  // namespace ow::gemm::OW_ISA
