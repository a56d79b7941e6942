// Prepares integers to be crossed, which is exact as long as each a + b fits in its byte.
//
// A tile's codes are taken less their mean. The weights that a code is added to leave it a window
// about that mean. What lies outside is spilt: multiplied plainly, in a step of its own.
#pragma once

#include "kernels/gemm/crossed_triples.h"
#include "kernels/gemm/integers.h"

namespace ow::gemm::OW_ISA {

typedef uint8_t Bytes __attribute__((vector_size(sizeof(Words))));
inline constexpr int kChunkCodes = sizeof(Bytes), kTripleCodes = 3 * kChunkCodes;

OW_INLINE Bytes least(Bytes a, Bytes b) { return a < b ? a : b; }
OW_INLINE Bytes most(Bytes a, Bytes b) { return a > b ? a : b; }

// The first of a pair is the unsigned operand, and so this much greater.
inline constexpr uint8_t kFirstOffset = 128;

// What is known of a pass's weights. One Panel for each panel follows.
struct CodeWindows {
  struct Panel {
    int32_t products[kPanelColumns];  // the sums of b0 (b1 + kFirstOffset)
    int32_t sums[kPanelColumns];      // of b0 + b1
  };

  // How far each crossed code may lie from the mean, by chunk.
  static constexpr int kMostChunks = kMostCodeWords / kTripleWords * 2;
  Bytes below[kMostChunks], above[kMostChunks];
};

// Weights suit if they have seven bits, or one scale for all, so that few reach its ends.
inline int study_codes(const PassWeights& weights, char* findings) {
  constexpr int kLeastMeanWindow = 96;
  CodeWindows& windows = *reinterpret_cast<CodeWindows*>(findings);
  auto* found = reinterpret_cast<CodeWindows::Panel*>(findings + sizeof(CodeWindows));
  const int8_t* all = static_cast<const int8_t*>(weights.given.data);
  const int chunks = weights.depth / kTripleCodes * 2;
  const auto row = [&](int chunk, int i) {
    const int64_t k = chunk / 2 * kTripleCodes + chunk % 2 * kChunkCodes + i;
    return all + k * weights.given.depth_stride;
  };
  int width = 0;
  for (int chunk = 0; chunk < chunks; ++chunk) {
    for (int i = 0; i < kChunkCodes; ++i) {
      const int8_t* partners = row(chunk ^ 1, i);
      int8_t low = 0, high = 0;
      for (int64_t j = 0; j < weights.columns; ++j)
        low = partners[j] < low ? partners[j] : low, high = partners[j] > high ? partners[j] : high;
      windows.below[chunk][i] = low - INT8_MIN, windows.above[chunk][i] = INT8_MAX - high;
      width += UINT8_MAX - (high - low);
    }
  }
  if (width < kLeastMeanWindow * chunks * kChunkCodes) return kUnsuited;

  for (int64_t panel = 0; panel * kPanelColumns < weights.columns; ++panel) {
    for (int v = 0; v < kPanelVectors; ++v) {
      const Words ones = same_bits<Words>(Bytes{} + 1);
      Words products = Words::zero(), sums = products;
      for (int word = 0; word < chunks / 2 * kChunkWords; ++word) {
        const auto of_chunk = [&](int chunk) OW_INLINE_LAMBDA {
          const int at = word / kChunkWords * kTripleWords + chunk * kChunkWords + word % kLanes;
          return CodePanel<Codes>::load(
              weights.panels + panel * weights.panel_bytes + at * CodePanel<Codes>::kRowBytes, v,
              0);
        };
        const Words second = same_bits<Words>(same_bits<Bytes>(of_chunk(1)) + kFirstOffset);
        products = Codes::multiply_add(second, of_chunk(0), products);
        sums = Codes::multiply_add(ones, of_chunk(0), Codes::multiply_add(ones, of_chunk(1), sums));
      }
      Ints::of(bits_of(products)).store(found[panel].products + v * kLanes);
      Ints::of(bits_of(sums)).store(found[panel].sums + v * kLanes);
    }
  }
  // Fewer rows make one plain tile, which waits for memory as much as for the multipliers.
  return kTileRows + 1;
}

// It follows a tile's codes, and its spills follow it. Each of those is a word for every row, after
// kSpillHead more: the word of the depth, and the bits to flip in its weights. Codes that lie below
// their window meet weights of -b - 1.
struct CodePlan {
  static constexpr int kSpillHead = 2;
  static constexpr int kWordsPerSpill = 5;  // with more spills, crossing does not pay

  int32_t spills;  // or -1, if the codes are as they came
  int32_t mean;
  int32_t first_sums[kCrossedRows];

  OW_INLINE static CodePlan& after(const float* packed, int rows, int depth) {
    const int words = (depth + kChunkCodes - 1) / kChunkCodes * kChunkWords;
    return *reinterpret_cast<CodePlan*>(const_cast<float*>(packed) + rows * words);
  }
  OW_INLINE int32_t* first_spill() { return reinterpret_cast<int32_t*>(this + 1); }

  // Short tiles have none.
  static int row_room(int words) {
    const int spilt = words / kWordsPerSpill * (kShortTile + 1 + kSpillHead) / (kShortTile + 1);
    return words + (spilt / kChunkWords + 2) * kChunkWords;
  }
};

class CodeCrosser {
 public:
  CodeCrosser(int rows, int depth, const char* findings, float* packed)
      : rows_(rows),
        depth_(depth),
        chunks_(depth / kTripleCodes * 2),
        windows_(*reinterpret_cast<const CodeWindows*>(findings)),
        packed_(packed),
        plan_(CodePlan::after(packed, rows, depth)) {}

  void run() {
    plan_.spills = -1;
    if (rows_ <= kShortTile || chunks_ == 0) return;  // those wait for memory
    plan_.mean = sampled_mean();
    unsigned under[CodeWindows::kMostChunks], over[CodeWindows::kMostChunks];
    int spills = 0;
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      const auto [low, high] = window(chunk);
      Bytes lowest = low, highest = high;
      for (int r = 0; r < rows_; ++r)
        lowest = least(lowest, codes(chunk, r)), highest = most(highest, codes(chunk, r));
      under[chunk] = words_of(low ^ lowest), over[chunk] = words_of(high ^ highest);
      spills += __builtin_popcount(under[chunk]) + __builtin_popcount(over[chunk]);
    }
    if (spills * CodePlan::kWordsPerSpill * Codes::kDepth > depth_) return;
    plan_.spills = spills;

    Words products[kLanes] = {};
    int32_t flipped[kLanes] = {};
    int32_t* spill = plan_.first_spill();
    for (int chunk = 0; chunk < chunks_; ++chunk) {
      if (under[chunk]) spill = write_spills(chunk, under[chunk], true, spill, flipped);
      if (over[chunk]) spill = write_spills(chunk, over[chunk], false, spill, flipped);
      if (chunk % 2) centre_pair(chunk - 1, products);
    }
    (Ints::load(flipped) - Ints::of(bits_of(sum_each<Codes>(products))))
        .store(plan_.first_sums, kCrossedRows);
  }

 private:
  struct Window {
    Bytes low, high;
  };

  OW_INLINE static int place_of(int chunk) { return chunk + chunk / 2; }
  OW_INLINE float* address(int chunk, int row) const {
    return packed_ + (place_of(chunk) * rows_ + row) * kChunkWords;
  }
  OW_INLINE Bytes codes(int chunk, int row) const {
    return same_bits<Bytes>(Words::load(address(chunk, row)));
  }
  OW_INLINE static unsigned words_of(Bytes marks) {
    return mask_of<float>(same_bits<Ints::Bits>(marks) != 0).bits();
  }
  OW_INLINE Window window(int chunk) const {
    const Bytes mean = Bytes{} + static_cast<uint8_t>(plan_.mean);
    return {mean - least(mean, windows_.below[chunk]), mean + least(~mean, windows_.above[chunk])};
  }

  OW_INLINE int sampled_mean() const {
    const Words ones = same_bits<Words>(Bytes{} + 1);
    Words sum = Words::zero();
    for (int chunk = 0, row = 0; chunk < chunks_; ++chunk, row = row + 1 < rows_ ? row + 1 : 0)
      sum = Codes::multiply_add(Words::load(address(chunk, row)), ones, sum);
    return sum_lanes(Ints::of(bits_of(sum))) / (chunks_ * kChunkCodes);
  }

  // Of those words. `flipped` gathers what the rows lose to the -1 of flipped weights.
  int32_t* write_spills(int chunk, unsigned words, bool under, int32_t* spill,
                        int32_t* flipped) const {
    const auto [low, high] = window(chunk);
    uint32_t outside[kCrossedRows][kChunkWords];
    for (int r = 0; r < rows_; ++r) {
      const Bytes own = codes(chunk, r);
      const Bytes parts = under ? low - least(low, own) : own - least(own, high);
      __builtin_memcpy(outside[r], &parts, sizeof parts);
    }
    for (; words; words &= words - 1) {
      const int word = __builtin_ctz(words);
      *spill++ = place_of(chunk) * kChunkWords + word, *spill++ = -under;
      OW_NOT_UNROLLED
      for (int r = 0; r < rows_; ++r) {
        const uint32_t four = *spill++ = outside[r][word];
        const uint32_t two = (four & 0xff00ff) + (four >> 8 & 0xff00ff);
        if (under) flipped[r] += two * 0x10001 >> 16;
      }
    }
    return spill;
  }

  OW_INLINE void centre_pair(int chunk, Words* products) const {
    const Window of_first = window(chunk), of_second = window(chunk + 1);
    const Bytes mean = Bytes{} + static_cast<uint8_t>(plan_.mean);
    float *first = address(chunk, 0), *second = address(chunk + 1, 0);
    const auto centre = [](float* place, Window within, Bytes less) OW_INLINE_LAMBDA {
      const Bytes given = same_bits<Bytes>(Words::load(place));
      const Words centred = same_bits<Words>(least(most(given, within.low), within.high) - less);
      centred.store(place);
      return centred;
    };
    for (int r = rows_; r > 0; --r, ++products, first += kChunkWords, second += kChunkWords) {
      *products = Codes::multiply_add(centre(first, of_first, mean - kFirstOffset),
                                      centre(second, of_second, mean), *products);
    }
  }

  const int rows_, depth_, chunks_;  // the last are the crossed ones
  const CodeWindows& windows_;
  float* const packed_;
  CodePlan& plan_;
};

}  // namespace ow::gemm::OW_ISA
