// Packs the floats of A to be crossed: those rows that pass the proof first, and scaled.
#pragma once

#include "kernels/gemm/crossed_proof.h"
#include "kernels/gemm/pack.h"

namespace ow::gemm::OW_ISA {

// One for each packed row, after them all.
struct CrossedRow {
  float products;  // the sum of a0 a1
  float down;      // undoes its scale
  int32_t row;     // of the tile
  int32_t crossed;

  OW_INLINE static int words(int depth) {
    return (depth + kChunkWords - 1) / kChunkWords * kChunkWords;
  }
  OW_INLINE static CrossedRow* after(const float* packed, int rows, int depth) {
    return reinterpret_cast<CrossedRow*>(const_cast<float*>(packed) + rows * words(depth));
  }
};

// Lane r is of row r.
struct RowSums {
  Words sizes, own, products;
};

template <class Stored>
OW_INLINE RowSums sum_rows(const Operand& a, int rows, const Crossing& crossing) {
  const int64_t ahead = rows_ahead(crossing.depth * sizeof(Stored), a.line_stride * sizeof(Stored));
  Words roundings[kBlockTriples];
  for (int triple = 0; triple < kBlockTriples; ++triple) {
    float each[kLanes];
    for (int word = 0; word < kLanes; ++word) each[word] = crossing.roundings(triple, word);
    roundings[triple] = Words::load(each);
  }
  Words sizes[kLanes] = {}, own[kLanes] = {}, products[kLanes] = {};
  for (int r = 0; r < rows; ++r) {
    const Stored* p = static_cast<const Stored*>(a.data) + r * a.line_stride;
    Words size = Words::zero(), weighted = size, product = size;
    for (int triple = 0; triple < crossing.triples; ++triple, p += kTripleWords) {
      read_ahead<kTripleWords * sizeof(Stored)>(p, ahead);
      const Words first = load_wide(p), second = load_wide(p + kLanes);
      size = size + (abs(first) + abs(second) + abs(load_wide(p + 2 * kLanes)));
      weighted = mul_add(abs(first) * abs(second), roundings[triple % kBlockTriples], weighted);
      product = mul_add(first, second, product);
    }
    for (int left = crossing.depth - crossing.crossed(); left > 0; left -= kLanes, p += kLanes)
      size = size + abs(load_up_to(p, left));
    sizes[r] = size, own[r] = weighted, products[r] = product;
  }
  return {sum_each<Singles>(sizes), sum_each<Singles>(own), sum_each<Singles>(products)};
}

// Into a tile of that many rows. Returns parts of the sum of the scaled sizes, each up to the cap.
template <class Stored>
OW_INLINE Words pack_scaled(const Stored* p, int depth, float scale, float cap, int rows,
                            float* out) {
  Words sums[2] = {};
  const auto pack = [&](int at, int n, Words& sum) OW_INLINE_LAMBDA {
    const Words scaled = load_up_to(p + at, n) * Words::broadcast(scale);
    scaled.store(out + at * rows);
    sum = sum + lesser(abs(scaled), Words::broadcast(cap));
  };
  int at = 0;
  for (; at + 2 * kLanes <= depth; at += 2 * kLanes)
    pack(at, kLanes, sums[0]), pack(at + kLanes, kLanes, sums[1]);
  for (; at < depth; at += kLanes) pack(at, depth - at, sums[0]);
  return sums[0] + sums[1];
}

template <class Stored>
void pack_crossed_rows(const Operand& a, int rows, int depth, const char* findings, float* packed) {
  const Crossing crossing(depth);
  const RowSums sums = sum_rows<Stored>(a, rows, crossing);
  const Words one = Words::broadcast(1), mean = sums.sizes / Words::broadcast(depth);
  const Mask<float> moderate = is_moderate(mean);
  const CrossedWeights& weights = *reinterpret_cast<const CrossedWeights*>(findings);
  const Words down = select(moderate, excess_over(weights.size, mean), one), up = one / down;
  const Words cap = mean * up * Words::broadcast(kRowCap);
  float ups[kLanes], downs[kLanes], caps[kLanes], products[kLanes];
  up.store(ups), down.store(downs), cap.store(caps), (sums.products * up * up).store(products);

  const auto pack = [&](int row, float scale, int height, float* out) OW_INLINE_LAMBDA {
    const Stored* p = static_cast<const Stored*>(a.data) + row * a.line_stride;
    return pack_scaled(p, depth, scale, caps[row], height, out);
  };
  Words capped[kLanes] = {};
  for (int r = 0; r < rows; ++r) capped[r] = pack(r, ups[r], rows, packed + r * kChunkWords);
  const unsigned proven = (moderate & weights.worst.admits(crossing, sums.own * up * up, cap,
                                                           sum_each<Singles>(capped)))
                              .bits();

  const int crossed = __builtin_popcount(proven), plain = rows - crossed;
  CrossedRow* const plan = CrossedRow::after(packed, rows, depth);
  float* const rest = packed + crossed * CrossedRow::words(depth);
  for (int r = 0, taken = 0, left = 0; r < rows; ++r) {
    if (proven >> r & 1) {
      if (plain) pack(r, ups[r], crossed, packed + taken * kChunkWords);
      plan[taken++] = {products[r], downs[r], r, true};
    } else {
      pack(r, 1, plain, rest + left * kChunkWords);
      plan[crossed + left++] = {0, 1, r, false};
    }
  }
}

}  // namespace ow::gemm::OW_ISA
