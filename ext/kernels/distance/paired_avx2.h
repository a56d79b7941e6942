// The whole tiles of the paired expansion on AVX2. With few features, each instruction that a
// compiler adds between two tiles shows. So this is PairedTile again, in assembly and bit for bit.
#pragma once

#include <cstddef>

#include "kernels/distance/paired_tile.h"

namespace ow::OW_ISA::distance {

template <class T>
inline constexpr int kWholeColumnStep = kTileColumns<T>;

// The assembly reads it by these offsets.
template <class T>
struct alignas(kCacheLine) PanelRoom {
  Vec<T> values[kPairedSums];                          // 0: the last tile's squared distances
  Vec<T> squares[kTileVectors], limits[kTileVectors];  // 256 and 320: of the panel
  Vec<T> minus_two, half;                              // 384 and 416
};
static_assert(offsetof(PanelRoom<float>, half) == 416 && offsetof(PanelRoom<double>, half) == 416);

// The next tile of a panel.
template <class T>
struct PanelCursor {
  const T* a;
  T* out;
  const T* ahead;  // walks through the next panel
  int64_t row;
  T* waiting;  // the place of the roots that the next tile takes
  int64_t waiting_row_bytes;
};

// P is the last letter of an instruction: s or d. A row's sums are in two of ymm0 to ymm7, and its
// squared distances then in two of ymm8 to ymm11 and ymm0 to ymm3.
// clang-format off
#define OW_ROWS(step, ...)                                                                         \
  step(0, 0, 1, 8, 9, __VA_ARGS__) step(1, 2, 3, 10, 11, __VA_ARGS__)                              \
  step(2, 4, 5, 0, 1, __VA_ARGS__) step(3, 6, 7, 2, 3, __VA_ARGS__)
#define OW_IF(condition, code) ".if " condition "\n" code ".endif\n"
#define OW_LOAD(place, base, left, right)                                                          \
  "vmovups " place "(" base "), %%ymm" #left "\n vmovups 32+" place "(" base "), %%ymm" #right "\n"
#define OW_STORE(left, right, place, base)                                                         \
  "vmovups %%ymm" #left ", " place "(" base ")\n vmovups %%ymm" #right ", 32+" place "(" base ")\n"
#define OW_OWN(P, feature, row, to)                                                                \
  "vbroadcasts" P " 32*" feature "+%c[size]*" #row "(%[a]), %%ymm" #to "\n"
#define OW_MOVE_ON(features) "add $32*" features ", %[a]\n add $64*" features ", %[b]\n"

#define OW_SINGLE_ROW(row, left, right, to_left, to_right, P, op, feature)                         \
  OW_OWN(P, feature, row, 14)                                                                      \
  op P " %%ymm12, %%ymm14, %%ymm" #left "\n" op P " %%ymm13, %%ymm14, %%ymm" #right "\n"
#define OW_PRODUCTS(P, op, feature)                                                                \
  OW_LOAD("64*" feature, "%[b]", 12, 13) OW_ROWS(OW_SINGLE_ROW, P, op, feature)
#define OW_SINGLE(P, feature) OW_PRODUCTS(P, "vfmadd231p", feature)
#define OW_CROSS(P, first, second, sum)                                                            \
  "vaddp" P " %%ymm" #second ", %%ymm12, %%ymm14\n"                                                \
  "vaddp" P " %%ymm" #first ", %%ymm13, %%ymm15\n"                                                 \
  "vfmadd231p" P " %%ymm14, %%ymm15, %%ymm" #sum "\n"
#define OW_PAIR_ROW(row, left, right, to_left, to_right, P)                                        \
  OW_OWN(P, "0", row, 12) OW_OWN(P, "1", row, 13) OW_CROSS(P, 8, 10, left) OW_CROSS(P, 9, 11, right)
#define OW_GROUP(P)                                                                                \
  OW_SINGLE(P, "2") OW_SINGLE(P, "3")                                                              \
  OW_LOAD("0", "%[b]", 8, 9) OW_LOAD("64", "%[b]", 10, 11) OW_ROWS(OW_PAIR_ROW, P)

// Fetches a row's line for the panel after the next, and goes to the row below.
#define OW_DOWN(place) "prefetcht0 128(" place ")\n add %[step], " place "\n"
// Begins with one vector of the tile before.
#define OW_OPENING_STEP(P, n, from)                                                                \
  OW_IF("%c[roots]", "vsqrtp" P " " from ", %%ymm15\n vmovups %%ymm15, 32*(" n "&1)(%[waiting])\n" \
                     OW_IF(n "&1", OW_DOWN("%[waiting]")))                                         \
  "prefetcht0 64*" n "(%[ahead])\n"                                                                \
  OW_IF(n " == 0", OW_PRODUCTS(P, "vmulp", "0")) OW_IF(n, OW_SINGLE(P, "%c[size]/4*" n))           \
  OW_IF("%c[size] == 8", OW_SINGLE(P, "(2*" n "+1)"))
#define OW_OPENING(P)                                                                              \
  ".irp n,8,9,10,11\n" OW_OPENING_STEP(P, "(\\n-8)", "%%ymm\\n") ".endr\n"                         \
  ".irp n,4,5,6,7\n" OW_OPENING_STEP(P, "\\n", "32*\\n(%[room])") ".endr\n"                        \
  ".irp n,16,17,18,19\n" OW_IF("%c[size] == 8", OW_SINGLE(P, "\\n")) ".endr\n"                     \
  OW_MOVE_ON("%c[opening]")

// Once the products are done, `b` is free to walk over the tile's place in the result.
#define OW_IN_PLACE(step, P) "mov %[out], %[b]\n" OW_ROWS(step, P)
#define OW_RESUME_ROW(row, left, right, to_left, to_right, P)                                      \
  "vaddp" P " (%[b]), %%ymm" #left ", %%ymm" #left "\n"                                            \
  "vaddp" P " 32(%[b]), %%ymm" #right ", %%ymm" #right "\n add %[step], %[b]\n"
#define OW_PAUSE_ROW(row, left, right, to_left, to_right, P)                                       \
  OW_STORE(left, right, "0", "%[b]") OW_DOWN("%[b]")
#define OW_RESULT_ROW(row, sum_left, sum_right, left, right, P)                                    \
  ".if %c[halves]\n vmulp" P " 416(%[room]), %%ymm" #left ", %%ymm4\n"                             \
  "vmulp" P " 416(%[room]), %%ymm" #right ", %%ymm5\n" OW_STORE(4, 5, "0", "%[b]")                 \
  ".else\n" OW_STORE(left, right, "0", "%[b]") ".endif\n" OW_DOWN("%[b]")

// The row's size plus those of the columns, which are in ymm12 and ymm13.
#define OW_TOTALS(P, sizes, row, left, right)                                                      \
  "vbroadcasts" P " %c[size]*" #row "(" sizes ",%[row],%c[size]), %%ymm15\n"                       \
  "vaddp" P " %%ymm15, %%ymm12, %%ymm" #left "\n vaddp" P " %%ymm15, %%ymm13, %%ymm" #right "\n"
#define OW_COMBINE_ROW(row, left, right, to_left, to_right, P)                                     \
  OW_TOTALS(P, "%[squares]", row, to_left, to_right)                                               \
  "vfmadd231p" P " %%ymm14, %%ymm" #left ", %%ymm" #to_left "\n"                                   \
  "vfmadd231p" P " %%ymm14, %%ymm" #right ", %%ymm" #to_right "\n"                                 \
  OW_IF("%c[roots] && (" #row " > 1)", OW_STORE(to_left, to_right, "64*" #row, "%[room]"))
// Leaves in ymm6 where all are above their limits.
#define OW_CHECK_ROW(row, sum_left, sum_right, left, right, P)                                     \
  OW_TOTALS(P, "%[b]", row, 4, 5)                                                                  \
  "vcmpltp" P " %%ymm" #left ", %%ymm4, %%ymm4\n vcmpltp" P " %%ymm" #right ", %%ymm5, %%ymm5\n"   \
  ".if " #row "\n vpand %%ymm4, %%ymm6, %%ymm6\n vpand %%ymm5, %%ymm6, %%ymm6\n"                   \
  ".else\n vpand %%ymm4, %%ymm5, %%ymm6\n .endif\n"
#define OW_DISTANCES(P)                                                                            \
  "vmovups 384(%[room]), %%ymm14\n" OW_LOAD("256", "%[room]", 12, 13) OW_ROWS(OW_COMBINE_ROW, P)   \
  "mov %[limits], %[b]\n" OW_LOAD("320", "%[room]", 12, 13) OW_ROWS(OW_CHECK_ROW, P)               \
  ".if %c[roots]\n mov %[out], %[waiting]\n .else\n" OW_IN_PLACE(OW_RESULT_ROW, P) ".endif\n"
#define OW_KEEP_ROW(row, sum_left, sum_right, left, right, P)                                      \
  OW_IF("(%c[roots] == 0) || (" #row " < 2)", OW_STORE(left, right, "64*" #row, "%[room]"))

// In float32, two tiles share a panel of A.
#define OW_NEXT_TILE                                                                               \
  "lea (%[out],%[step],4), %[out]\n add $512, %[ahead]\n add $4, %[row]\n"                         \
  OW_IF("%c[size] == 4",                                                                           \
        "lea -16(%[a]), %[b]\n sub %[back], %[a]\n test $4, %[row]\n cmovz %[b], %[a]\n")

#define OW_TILES(P)                                                                                \
  asm volatile(                                                                                    \
      OW_IF("%c[roots]", OW_LOAD("0", "%[room]", 8, 9) OW_LOAD("64", "%[room]", 10, 11))           \
      "1: mov %[panel], %[b]\n" OW_OPENING(P)                                                      \
      "2:\n" OW_GROUP(P) OW_MOVE_ON("4") "cmp %[b], %[end_of_groups]\n jne 2b\n"                   \
      OW_IF("%c[rest]", "3:\n" OW_SINGLE(P, "0") OW_MOVE_ON("1") "cmp %[b], %[end]\n jne 3b\n")    \
      "mov %[row_bytes], %[step]\n" OW_IF("%c[resumes]", OW_IN_PLACE(OW_RESUME_ROW, P))            \
      ".if %c[last]\n" OW_DISTANCES(P) ".else\n" OW_IN_PLACE(OW_PAUSE_ROW, P) ".endif\n"           \
      OW_NEXT_TILE                                                                                 \
      OW_IF("%c[last]", "vmovmskps %%ymm6, %k[b]\n sub $255, %[b]\n jne 4f\n")                     \
      "cmp %[row], %[rows]\n jne 1b\n"                                                             \
      "4:\n" OW_IF("%c[last]", OW_ROWS(OW_KEEP_ROW, P))                                            \
      : [a] "+&r"(at.a), [out] "+&r"(at.out), [ahead] "+&r"(at.ahead), [row] "+&r"(at.row),        \
        [waiting] "+&r"(at.waiting), [step] "+&r"(at.waiting_row_bytes), [b] "=&r"(doubts)         \
      : [room] "r"(&room), [end_of_groups] "r"(end_of_groups), [squares] "r"(sizes.squares),       \
        [limits] "m"(sizes.limits), [panel] "m"(panel), [end] "m"(end), [rows] "m"(rows),          \
        [row_bytes] "m"(row_bytes), [back] "m"(back), [size] "i"(sizeof(T)),                       \
        [opening] "i"(kOpening<T>), [last] "i"(int{kKind.last}),                                   \
        [resumes] "i"(int{kKind.resumes}), [rest] "i"(int{kKind.has_rest}),                        \
        [roots] "i"(int{kKind.finish == Finish::root}),                                            \
        [halves] "i"(int{kKind.finish == Finish::half})                                            \
      : "ymm0", "ymm1", "ymm2", "ymm3", "ymm4", "ymm5", "ymm6", "ymm7", "ymm8", "ymm9",            \
        "ymm10", "ymm11", "ymm12", "ymm13", "ymm14", "ymm15", "cc", "memory")
// clang-format on

struct PassKind {
  bool last;
  Finish finish;
  bool resumes = false;
  bool has_rest = false;  // features after the last group of four
};

// Stops at the panel's end, or after a tile with a distance in doubt, and returns true then.
template <PassKind kKind, class T>
OW_INLINE bool down_panel(PanelCursor<T>& at, PanelRoom<T>& room, const T* panel, int64_t features,
                          int64_t rows, int64_t row_bytes, RowSizes<T> sizes) {
  static_assert(kOpening<float> == 8 && kOpening<double> == 20);
  const T* const end_of_groups = panel + (features & -4) * kTileColumns<T>;
  const T* const end = panel + features * kTileColumns<T>;
  const int64_t back = 32 * features - 16;
  int64_t doubts;
  if constexpr (sizeof(T) == 4) {
    OW_TILES("s");
  } else {
    OW_TILES("d");
  }
  return kKind.last && doubts;
}

#undef OW_ROWS
#undef OW_IF
#undef OW_LOAD
#undef OW_STORE
#undef OW_OWN
#undef OW_MOVE_ON
#undef OW_SINGLE_ROW
#undef OW_PRODUCTS
#undef OW_SINGLE
#undef OW_CROSS
#undef OW_PAIR_ROW
#undef OW_GROUP
#undef OW_DOWN
#undef OW_OPENING_STEP
#undef OW_OPENING
#undef OW_IN_PLACE
#undef OW_RESUME_ROW
#undef OW_PAUSE_ROW
#undef OW_RESULT_ROW
#undef OW_TOTALS
#undef OW_COMBINE_ROW
#undef OW_CHECK_ROW
#undef OW_DISTANCES
#undef OW_KEEP_ROW
#undef OW_NEXT_TILE
#undef OW_TILES

template <PassKind kKind, class T>
int32_t* whole_tiles(const DistanceBlock<T>& block, int64_t rows, int64_t columns,
                     RowSizes<T> a_sizes, RowSizes<T> b_sizes, int32_t* doubtful) {
  using V = Vec<T>;
  constexpr int kWidth = kTileColumns<T>;
  const int64_t features = block.features, row_bytes = block.out_stride * sizeof(T);
  PanelRoom<T> room{{}, {}, {}, V::broadcast(-2), V::broadcast(0.5)};
  T* const values = reinterpret_cast<T*>(room.values);
  // The first tile has none before it, and roots zeros in place.
  PanelCursor<T> at{nullptr, nullptr, nullptr, 0, values, 0};
  for (int64_t column = 0; column < columns; column += kWidth) {
    const T* panel = block.b.data + column * features;
    at.a = block.a.data, at.out = block.out + column, at.row = 0;
    at.ahead = panel + kWidth * features;
    const RowSizes<T> own = b_sizes.from(column);
    for (int v = 0; kKind.last && v < kTileVectors; ++v) {
      room.squares[v] = V::load(own.squares + v * V::lanes);
      room.limits[v] = V::load(own.limits + v * V::lanes);
    }
    while (at.row < rows &&
           down_panel<kKind>(at, room, panel, features, rows, row_bytes, a_sizes)) {
      const int64_t row = at.row - kPairedRows;
      doubtful = list_whole_doubts<kWidth>(values, a_sizes.from(row), own, place_of(row, column),
                                           doubtful);
    }
  }
  const int64_t stride = at.waiting_row_bytes / sizeof(T);
  for (int i = 0; kKind.finish == Finish::root && i < kPairedSums; ++i)
    sqrt(room.values[i])
        .store(at.waiting + i / kTileVectors * stride + i % kTileVectors * V::lanes);
  return doubtful;
}

template <bool kLast, Finish kFinish, class T>
auto whole_tiles_for(const DistanceBlock<T>& block) {
  // Only the last pass can have a rest.
  constexpr decltype(&whole_tiles<PassKind{kLast, kFinish}, T>) kKinds[2][2] = {
      {whole_tiles<PassKind{kLast, kFinish, false, false}, T>,
       whole_tiles<PassKind{kLast, kFinish, false, kLast}, T>},
      {whole_tiles<PassKind{kLast, kFinish, true, false}, T>,
       whole_tiles<PassKind{kLast, kFinish, true, kLast}, T>}};
  return kKinds[block.resume][block.features % 4 != 0];
}

}  // namespace ow::OW_ISA::distance
