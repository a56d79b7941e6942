// The microkernels: a few rows of packed A times a few columns of B, with every sum in a register.
#pragma once

#include <type_traits>
#include <utility>

#include "kernels/gemm/few_rows.h"
#include "kernels/gemm/words.h"

namespace ow::gemm::OW_ISA {

// How a tile reads B: load(row, vector, part) is what meets the part-th word of A for that row.
template <class Stored, class SlotForm = Singles>
struct PlainPanel {
  using Form = SlotForm;
  static constexpr int kParts = 1;
  static constexpr int kRowBytes = kPanelColumns * sizeof(Stored);

  OW_INLINE static Words load(const char* row, int vector, int) {
    return load_wide(reinterpret_cast<const Stored*>(row) + vector * kLanes);
  }
};

// Pairs of bfloat16 for a float32 A. They widen with one shift or mask.
struct SplitPairsPanel {
  using Form = Singles;
  static constexpr int kParts = 2;
  static constexpr int kRowBytes = kPanelColumns * sizeof(float);

  OW_INLINE static Words load(const char* row, int vector, int part) {
    const Words pairs = Words::load(reinterpret_cast<const float*>(row) + vector * kLanes);
    return part == 0 ? even_of_pairs(pairs) : odd_of_pairs(pairs);
  }
#ifdef OW_TARGET_AVX2
  OW_INLINE static void add_short(Words (&sums)[3][4], const float* a, const char* row,
                                  const char* next, int part) {
    part ? add_part_of_pairs<1>(sums, a, row, next) : add_part_of_pairs<0>(sums, a, row, next);
  }
#endif
};

// Its tile stores what it has widened. Between the multiply-adds, that costs little.
template <class Panel>
struct Copied : Panel {
  static constexpr bool kCopied = true;
};

// sums[r][c] += a(r) * b(c). The shorter side stays in registers while the longer streams by.
template <class Form, int Rows, int Columns, class A, class B>
OW_INLINE void add_products(Words (&sums)[Rows][Columns], const A& a, const B& b) {
  if constexpr (Rows < Columns) {
    decltype(a(0)) held[Rows];
    OW_UNROLLED
    for (int r = 0; r < Rows; ++r) held[r] = a(r);
    OW_UNROLLED
    for (int c = 0; c < Columns; ++c) {
      Words streamed = b(c);
      OW_UNROLLED
      for (int r = 0; r < Rows; ++r) sums[r][c] = Form::multiply_add(held[r], streamed, sums[r][c]);
    }
  } else {
    Words held[Columns];
    OW_UNROLLED
    for (int c = 0; c < Columns; ++c) held[c] = b(c);
    OW_UNROLLED
    for (int r = 0; r < Rows; ++r) {
      auto streamed = a(r);
      if constexpr (Columns == 2 && requires { &Form::multiply_add_two; }) {
        Form::multiply_add_two(streamed, held, sums[r]);
      } else {
        OW_UNROLLED
        for (int c = 0; c < Columns; ++c)
          sums[r][c] = Form::multiply_add(streamed, held[c], sums[r][c]);
      }
    }
  }
}

// A few rows of the results and of the residual with each of the first chunks. Left to the end,
// they would stall the next tile, and fetched all at once, this one.
template <int Rows, int Vectors>
OW_INLINE void fetch_rows(const Tile& tile, int64_t panel, uint64_t chunk) {
  constexpr int kAtOnce = (Rows + 4) / 5;
  if (kLanes == 1 || Rows <= kShortTile || chunk * kAtOnce >= Rows) return;
  const auto fetch = [&](const Walk& walk) OW_INLINE_LAMBDA {
    if (!walk.first) return;
    const char* row = walk.first + panel * walk.panel_bytes + chunk * kAtOnce * walk.step;
    OW_UNROLLED
    for (int r = 0; r < kAtOnce; ++r) read_ahead<Vectors * sizeof(Words)>(row, r * walk.step);
  };
  fetch(tile.results), fetch(tile.residual);
}

// visit(sum, its row, its first column)
template <int Rows, int Vectors, class Visit>
OW_INLINE void each_sum(Words (&sums)[Rows][Vectors], const Visit& visit) {
  OW_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    OW_UNROLLED
    for (int v = 0; v < Vectors; ++v) visit(sums[r][v], r, v * kLanes);
  }
}

// Takes away what the zero points of A's rows add to the sums.
template <int Rows, int Vectors>
OW_INLINE void subtract_row_zeros(const Tile& tile, int64_t panel, Words (&sums)[Rows][Vectors]) {
  const int32_t* column_sums = tile.column_sums + panel * kPanelColumns;
  each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
    sum = pinned(less_zero(sum, tile.rows[r].zero, column_sums + at));
  });
}

// Integer sums start from less than nothing, which costs least while the last tile's are stored.
template <class Panel, int Rows, int Vectors>
OW_INLINE void start_sums(const Tile& tile, int64_t panel, Words (&sums)[Rows][Vectors]) {
  if constexpr (requires { Panel::first_sum; }) {
    each_sum(sums, [&](Words& sum, int r, int)
                       OW_INLINE_LAMBDA { sum = Panel::first_sum(tile, Rows, r); });
    if (tile.rows) subtract_row_zeros(tile, panel, sums);
    return;
  } else if constexpr (requires { Panel::kIntegers; }) {
    const auto start = [&](int row_step) OW_INLINE_LAMBDA {
      const int32_t* column_sums = tile.column_sums + panel * kPanelColumns;
      each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
        const Ints zero = Ints::broadcast(-tile.rows[r * row_step].zero);
        sum = from_bits<float>((zero * Ints::load(column_sums + at)).bits());
      });
    };
    if (tile.rows) return tile.rows_alike ? start(0) : start(1);
  }
  each_sum(sums, [](Words& sum, int, int) OW_INLINE_LAMBDA { sum = Words::zero(); });
}

// With as much of the epilogue as the tile was given, but for the rows' zero points.
template <class Panel, int Rows, int Vectors>
OW_INLINE void write_sums(const Tile& tile, int64_t panel, Words (&sums)[Rows][Vectors]) {
  using Form = typename Panel::Form;
  const int64_t column = panel * kPanelColumns;
  if (const float* earlier = tile.earlier) {
    each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
      sum = Form::add(sum, Words::load(earlier + column + r * tile.earlier_stride + at));
    });
  }
  if constexpr (requires { Panel::kIntegers; }) {
    const auto scale = [&](int row_step) OW_INLINE_LAMBDA {
      Words factors[Vectors];
      each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
        Words& factor = factors[at / kLanes];
        if (r == 0 || row_step)
          factor = Words::broadcast(tile.rows[r].scale) * Words::load(tile.scales + column + at);
        sum = pinned(to_floats(Ints::of(bits_of(sum))) * factor);
      });
    };
    if (tile.scales) tile.rows_alike ? scale(0) : scale(1);
  }
  if (const float* bias = tile.bias) {
    each_sum(sums, [&](Words& sum, int, int at)
                       OW_INLINE_LAMBDA { sum = sum + Words::load(bias + column + at); });
  }
  if (tile.adds_residual) {
    const char* residual = tile.residual.first;
    each_sum(sums, [&](Words& sum, int r, int at) OW_INLINE_LAMBDA {
      const float* row = reinterpret_cast<const float*>(residual + r * tile.residual.step);
      sum = sum + Words::load(row + column + at);
    });
  }
  float* out = tile.out + column;
  const int64_t stride = tile.out_stride;
  each_sum(sums,
           [&](Words& sum, int r, int at) OW_INLINE_LAMBDA { sum.store(out + r * stride + at); });
}

inline constexpr bool kHasSecondStream = kLanes == 8;

// How far a tile's prefetching moves after an even step, and after an odd one.
template <int Rows>
struct Hops {
  int64_t after[2];

  OW_INLINE explicit Hops(const Tile& tile) {
    const int64_t gap = kHasSecondStream && Rows > kShortTile ? tile.second_stream : 0;
    after[0] = gap ? gap : tile.ahead.step, after[1] = tile.ahead.step - gap;
  }
};

template <class Panel, int Rows, int Panels, bool kPrefetches = true>
OW_INLINE void multiply_panels(const Tile& tile, int64_t panel) {
  using Form = typename Panel::Form;
  constexpr int kVectors = Panels * kPanelVectors;
  constexpr int kUnroll = Rows * kVectors < 16 && Panels == 1 && kLanes > 1 ? 4 : Panel::kParts;
  Words sums[Rows][kVectors];
  start_sums<Panel>(tile, panel, sums);

  const int64_t b_step = tile.b.step, panel_bytes = tile.b.panel_bytes;
  const int64_t ahead_step = tile.ahead.step, ahead_panel_bytes = tile.ahead.panel_bytes;
  const char* b = tile.b.first + panel * panel_bytes;
  const char* ahead = tile.ahead.first + panel * ahead_panel_bytes;
  for (int p = 1; kPrefetches && p < Panels; ++p) {
    for (int at = 0; at < tile.head_bytes; at += 64) read_ahead(b + (Panels + p) * panel_bytes, at);
  }
  // Where tiles share the prefetching of B, one line a step covers it, and the other goes to A.
  constexpr bool kMayFetchA = Rows > 10 && Panel::kRowBytes == 128 && Panel::kParts == 1;
  const bool fetches_far = Rows > kShortTile && kLanes == 16 && !tile.fetches_near;
  const bool fetches_a = ahead_step <= 64;
  const char* second =
      fetches_a ? reinterpret_cast<const char*>(tile.a + 2 * Rows * kChunkWords) : ahead + 64;
  const int64_t second_step = fetches_a ? Rows * sizeof(float) : ahead_step;
  const Hops<Rows> hops(tile);
  constexpr bool kCopies = requires { Panel::kCopied; };
  const int64_t copy_words = tile.depth * kPanelColumns;
  float* copy = kCopies ? tile.copy->words + panel * copy_words : nullptr;
  const auto step = [&](const float* a, int word, bool far) OW_INLINE_LAMBDA {
    const int part = word % Panel::kParts;
    if constexpr (!kCopies && requires { Panel::add_short(sums, a, b, b, part); }) {
      Panel::add_short(sums, a, b, b + panel_bytes, part);
    } else {
      add_products<Form>(
          sums, [&](int r) OW_INLINE_LAMBDA { return splat(a[r * kChunkWords]); },
          [&](int v) OW_INLINE_LAMBDA {
            const int p = v / kPanelVectors, own = v % kPanelVectors;
            const Words weights = Panel::load(b + p * panel_bytes, own, part);
            if constexpr (kCopies) weights.store(copy + p * copy_words + own * kLanes);
            return weights;
          });
    }
    if constexpr (kCopies) copy += kPanelColumns;
    if (part < Panel::kParts - 1) return;
    OW_UNROLLED
    for (int p = 0; kPrefetches && p < Panels; ++p) {
      OW_UNROLLED
      for (int line = 0; line < Panel::kRowBytes; line += 64) {
        if (kMayFetchA && line) {
          __builtin_prefetch(second);
        } else if (far) {
          read_far_ahead(ahead, p * ahead_panel_bytes + line);
        } else {
          __builtin_prefetch(ahead + p * ahead_panel_bytes + line);
        }
      }
    }
    b += b_step;
    ahead += hops.after[word / Panel::kParts % 2], second += second_step;
  };
  // The parts of a row of integers are interleaved, so the last row needs them all.
  constexpr int kTogether = requires { Panel::kIntegers; } ? Panel::kParts : 1;
  constexpr int kTogetherDepth = kTogether * Form::kDepth;
  const uint64_t words = (tile.depth + kTogetherDepth - 1) / kTogetherDepth * kTogether;
  const uint64_t whole = words / kUnroll * kUnroll;
  const float* packed = tile.a;
  for (uint64_t word = 0; word < whole; word += kChunkWords) {
    fetch_rows<Rows, kVectors>(tile, panel, word / kChunkWords);
    const float* a = packed + word * Rows;
    const float* end = a + at_most(whole - word, kChunkWords);
    const auto chunk = [&](bool far) OW_INLINE_LAMBDA {
      OW_NOT_UNROLLED
      do {
        OW_UNROLLED
        for (int i = 0; i < kUnroll; ++i) step(a + i, i, far);
        a += kUnroll;
      } while (a != end);
    };
    fetches_far ? chunk(true) : chunk(false);
  }
  OW_NOT_UNROLLED
  for (uint64_t word = whole; word < words; ++word) {
    step(packed + word_offset(word, Rows), word % Panel::kParts, false);
  }
  write_sums<Panel>(tile, panel, sums);
}

// Few rows take several panels at once, to have enough sums to keep the multipliers busy.
constexpr int panels_for(int rows) {
  int panels = 1;
  while (rows * panels * kPanelVectors < 8) panels *= 2;
  return panels;
}

// Shares that many panels between calls of multiply<panels at once>(from, to).
template <int Rows, class Multiply>
OW_INLINE void over_panels(int panels, const Multiply& multiply) {
  constexpr int kTogether = panels_for(Rows);
  const int whole = panels / kTogether * kTogether;
  if (whole > 0) multiply.template operator()<kTogether>(0, whole);
  if (kTogether > 1 && whole < panels) multiply.template operator()<1>(whole, panels);
}

template <class Panel, int Rows>
void panel_tile(const Tile& tile) {
  const int panels = (tile.columns + kPanelColumns - 1) / kPanelColumns;
  if constexpr (Rows == 1 && requires { Panel::kIntegers; }) {
    if (tile.one_stream) {
      for (int panel = 0; panel < panels; ++panel)
        multiply_panels<Panel, Rows, 1, false>(tile, panel);
      return;
    }
  }
#ifdef OW_TARGET_AVX2
  if constexpr (Rows == kShortTile + 1 && std::is_same_v<Panel, PlainPanel<float>>) {
    if (tile.by_turns) {
      for (int panel = 0; panel + 1 < panels; panel += 2) {
        Words sums[2][Rows][kPanelVectors] = {};
        add_by_turns(tile, panel, sums);
        for (int p = 0; p < 2; ++p) write_sums<Panel>(tile, panel + p, sums[p]);
      }
      if (panels % 2) multiply_panels<Panel, Rows, 1>(tile, panels - 1);
      return;
    }
  }
#endif
  over_panels<Rows>(panels, [&]<int Panels>(int from, int to) OW_INLINE_LAMBDA {
    for (int panel = from; panel < to; panel += Panels)
      multiply_panels<Panel, Rows, Panels>(tile, panel);
  });
}

// Each lane sums every kLanes-th word, and the lanes are added up at the end.
template <class Form, class Stored, int Rows, int Columns>
OW_INLINE void multiply_columns(const Tile& tile, int first_column) {
  constexpr int kVectorDepth = kLanes * Form::kDepth;
  constexpr int kChunkDepth = kChunkWords * Form::kDepth;
  const Stored* columns[Columns];
  Words sums[Rows][Columns];
  OW_UNROLLED
  for (int c = 0; c < Columns; ++c) {
    const int column = at_most(first_column + c, tile.columns - 1);
    columns[c] = reinterpret_cast<const Stored*>(tile.b.first + column * tile.b.step);
    OW_UNROLLED
    for (int r = 0; r < Rows; ++r) sums[r][c] = Words::zero();
  }
  const auto step = [&](const float* a, int64_t k, int left) OW_INLINE_LAMBDA {
    add_products<Form>(
        sums, [&](int r) OW_INLINE_LAMBDA { return Words::load(a + r * kChunkWords); },
        [&](int c) OW_INLINE_LAMBDA { return Form::along(columns[c] + k, left); });
  };
  const float* a = tile.a;
  const char* ahead = tile.ahead.first + first_column * tile.b.step;
  const int64_t depth = tile.depth, b_step = tile.b.step, ahead_step = tile.ahead.step;
  int64_t k = 0;
  for (; k + kChunkDepth <= depth; k += kChunkDepth, a += Rows * kChunkWords, ahead += ahead_step) {
    _Pragma("GCC unroll 2") for (int v = 0; v < kChunkWords / kLanes; ++v)
        step(a + v * kLanes, k + v * kVectorDepth, kVectorDepth);
    OW_UNROLLED
    for (int c = 0; c < Columns; ++c) __builtin_prefetch(ahead + c * b_step);
  }
  OW_NOT_UNROLLED
  for (; k < depth; k += kVectorDepth, a += kLanes) step(a, k, depth - k);

  constexpr int kSums = Rows * Columns;
  float totals[kSums + kLanes];
  OW_UNROLLED
  for (int first = 0; first < kSums; first += kLanes) {
    Words block[kLanes];
    OW_UNROLLED
    for (int i = 0; i < kLanes; ++i) {
      const int at = first + i < kSums ? first + i : first;
      block[i] = sums[at / Columns][at % Columns];
    }
    fold_each(block, [](Words x, Words y) OW_INLINE_LAMBDA { return x + y; }).store(totals + first);
  }
  typedef float Row __attribute__((vector_size(sizeof(float[Columns]))));
  OW_UNROLLED
  for (int r = 0; r < Rows; ++r) {
    Row total, earlier{};
    __builtin_memcpy(&total, totals + r * Columns, sizeof total);
    if (tile.earlier)
      __builtin_memcpy(&earlier, tile.earlier + first_column + r * tile.earlier_stride,
                       sizeof earlier);
    total += earlier;
    __builtin_memcpy(tile.out + first_column + r * tile.out_stride, &total, sizeof total);
  }
}

template <class Form, class Stored, int Rows>
void dot_tile(const Tile& tile) {
  // A classifier's head often has two columns.
  if (tile.columns <= 2) return multiply_columns<Form, Stored, Rows, 2>(tile, 0);
  for (int column = 0; column < tile.columns; column += kDotColumns)
    multiply_columns<Form, Stored, Rows, kDotColumns>(tile, column);
}

template <class Panel>
inline constexpr Tiles kPanelTiles = []<int... Row>(std::integer_sequence<int, Row...>) {
  return Tiles{kTileRows, {panel_tile<Panel, Row + 1>...}, nullptr, kHasSecondStream};
}(std::make_integer_sequence<int, kTileRows>());

template <class Panel>
inline constexpr Tiles kWideningTiles = []<int... Row>(std::integer_sequence<int, Row...>) {
  Tiles tiles{kTileRows, {}};
  ((tiles.of_rows[kTileRows - Row - 1] = panel_tile<Copied<Panel>, kTileRows - Row>), ...);
  return tiles;
}(std::make_integer_sequence<int, kTileRows - kTileRows / 2>());

template <class Form, class Stored>
inline constexpr Tiles kDotTiles = []<int... Row>(std::integer_sequence<int, Row...>) {
  return Tiles{kDotRows, {dot_tile<Form, Stored, Row + 1>...}};
}(std::make_integer_sequence<int, kDotRows>());

}  // namespace ow::gemm::OW_ISA
