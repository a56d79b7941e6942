// Loops for the two short tiles that AVX2's 16 registers suit badly. They give the bits of tiles.h.
#pragma once

#include "kernels/gemm/words.h"

#ifdef OW_TARGET_AVX2

namespace ow::gemm::OW_ISA {

static_assert(kChunkWords == 16 && kPanelVectors == 2 && kShortTile == 3);

inline constexpr FloatBits kOddOfPairs = FloatBits{} + 0xffff0000;

// One word of three rows of A, times that part of a row of two panels of bfloat16 pairs. It takes
// every register, so a compiler would spill a sum, and each step would wait for that.
template <int kPart>
OW_INLINE void add_part_of_pairs(Words (&sums)[3][4], const float* a, const char* b,
                                 const char* next) {
  // clang-format off
#define OW_SUMS(own) "+x"(own[0].raw), "+x"(own[1].raw), "+x"(own[2].raw), "+x"(own[3].raw)
#define OW_COLUMN(place, first, second, third)                                                     \
  "vmovups " place ", %%ymm15\n"                                                                   \
  ".if %c[part]\n vpand %[odd], %%ymm15, %%ymm15\n .else\n vpslld $16, %%ymm15, %%ymm15\n .endif\n"\
  "vfmadd231ps %%ymm15, %%ymm12, %" #first "\n vfmadd231ps %%ymm15, %%ymm13, %" #second "\n"       \
  "vfmadd231ps %%ymm15, %%ymm14, %" #third "\n"
  asm volatile(
      "vbroadcastss (%[a]), %%ymm12\n vbroadcastss 64(%[a]), %%ymm13\n"
      "vbroadcastss 128(%[a]), %%ymm14\n"
      OW_COLUMN("(%[b])", 0, 4, 8) OW_COLUMN("32(%[b])", 1, 5, 9)
      OW_COLUMN("(%[next])", 2, 6, 10) OW_COLUMN("32(%[next])", 3, 7, 11)
      : OW_SUMS(sums[0]), OW_SUMS(sums[1]), OW_SUMS(sums[2])
      : [a] "r"(a), [b] "r"(b), [next] "r"(next), [odd] "m"(kOddOfPairs), [part] "i"(kPart)
      : "ymm12", "ymm13", "ymm14", "ymm15", "memory");
#undef OW_SUMS
#undef OW_COLUMN
  // clang-format on
}

// Four rows of A against two packed float32 panels, which make two streams. The registers hold the
// sums of one, so they take turns, a chunk at a time.
OW_INLINE void add_by_turns(const Tile& tile, int64_t panel, Words (&kept)[2][4][2]) {
  constexpr int kRows = 4, kLine = kPanelColumns * sizeof(float);
  const int64_t panel_bytes = tile.b.panel_bytes, depth = tile.depth;
  const char* const first = tile.b.first + panel * panel_bytes;
  const char* ahead = tile.ahead.first + panel * panel_bytes;
  for (int at = 0; at < tile.head_bytes; at += kLine) read_ahead(first, 3 * panel_bytes + at);
  OW_NOT_UNROLLED
  for (int64_t turn = 0; (turn >> 1) * kChunkWords < depth; ++turn) {
    const int64_t word = (turn >> 1) * kChunkWords;
    const float *a = tile.a + word * kRows, *const end = a + at_most(depth - word, kChunkWords);
    const char* b = first + (turn & 1) * panel_bytes + word * kLine;
    auto& own = kept[turn & 1];
    Words sums[kRows][2];
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) sums[r][0] = own[r][0], sums[r][1] = own[r][1];
    const auto step = [&]() OW_INLINE_LAMBDA {
      const float* const row = reinterpret_cast<const float*>(b);
      const Words left = in_order(Words::load(row)), right = in_order(Words::load(row + kLanes));
      OW_UNROLLED
      for (int r = 0; r < kRows; ++r) {
        const Words x = splat(a[r * kChunkWords]);
        sums[r][0] = accumulate(x, left, sums[r][0]), sums[r][1] = accumulate(x, right, sums[r][1]);
      }
      ++a, b += kLine;
    };
    OW_NOT_UNROLLED
    while (end - a >= 4) {
      step(), read_ahead(ahead, 0), step(), read_ahead(ahead, panel_bytes);
      step(), read_ahead(ahead, kLine), step(), read_ahead(ahead, panel_bytes + kLine);
      ahead += 2 * kLine;
    }
    OW_NOT_UNROLLED
    while (a < end) step();
    OW_UNROLLED
    for (int r = 0; r < kRows; ++r) own[r][0] = sums[r][0], own[r][1] = sums[r][1];
  }
}

}  // namespace ow::gemm::OW_ISA

#endif
