// A block's two products in vector registers. Its results are held as [query][value].
#pragma once

#include "kernels/attention/scores.h"
#include "kernels/gemm/pack.h"

namespace ow::attention::OW_ISA {

// finish(r, v, sum over i of a[r * row_stride + i * AStep] * b[i][v]), for a panel b.
template <class Form, int Rows, int Vectors, int AStep, class Finish>
OW_INLINE void tile(const float* a, int64_t row_stride, const float* b, int steps,
                    const Finish& finish) {
  V sums[Rows][Vectors];
  OW_UNROLLED
  for (int i = 0; i < Rows * Vectors; ++i) sums[i / Vectors][i % Vectors] = V::zero();
  _Pragma("GCC unroll 4") for (; steps > 0; --steps, a += AStep, b += kPanelColumns) {
    add_products<Form>(
        sums, [&](int r) OW_INLINE_LAMBDA { return splat(a[r * row_stride]); },
        [&](int v) OW_INLINE_LAMBDA { return V::load(b + v * kLanes); });
  }
  OW_UNROLLED
  for (int i = 0; i < Rows * Vectors; ++i)
    finish(i / Vectors, i % Vectors, sums[i / Vectors][i % Vectors]);
}

// Calls visit.operator()<Rows>(first) on runs of rows that cover the count, none much shorter than
// the rest.
template <int Rows, class Visit>
OW_INLINE void in_tiles(int first, int count, const Visit& visit) {
  if constexpr (Rows > 0) {
    for (int tiles = (count + Rows - 1) / Rows; count > tiles * (Rows - 1); --tiles) {
      visit.template operator()<Rows>(first);
      first += Rows, count -= Rows;
    }
    if (count > 0) in_tiles<Rows - 1>(first, count, visit);
  }
}

template <class WordForm>
struct OnVectors {
  using Form = WordForm;
  static constexpr int kWordStep = 1;         // to which a query's words are padded
  static constexpr bool kTransposes = false;  // the results, and so needs spare room for them

  template <class Stored>
  static void pack_values(const gemm::Operand& v, int size, int keys, float* values) {
    pack_contiguous_rows<Form, Stored, float>(v, size, keys, reinterpret_cast<char*>(values),
                                              kValueWords * sizeof(float));
  }

  // The keys are rows of that many words, and the queries a panel.
  template <int N>
  static void score(Scores<Form, N>& scores, const Block& block, const float* keys, int64_t stride,
                    const float* queries, int words, float scale, Prefetcher& ahead) {
    scores.fill(scale, [&](const auto& take) OW_INLINE_LAMBDA {
      in_tiles<kMostRows>(0, block.keys, [&]<int Rows>(int key) OW_INLINE_LAMBDA {
        ahead.step();
        tile<Form, Rows, N, 1>(keys + key * stride, stride, queries, words,
                               [&](int r, int v, V sum)
                                   OW_INLINE_LAMBDA { take(key + r, v, sum); });
      });
    });
  }

  OW_INLINE static void while_weighing(int) {}

  // results[query] = results[query] * shrink[query] + weights[query] * values
  static void add_weighted(const float* weights, const Block& block, const float* values, int size,
                           const float* shrink, float* results, Prefetcher& ahead) {
    const int words = (block.keys + Form::kDepth - 1) / Form::kDepth;
    const int width = round_up(size, kPanelColumns);
    for (int at = 0; at < width; at += kPanelColumns, values += kValueWords) {
      in_tiles<kMostRows>(0, block.queries, [&]<int Rows>(int query) OW_INLINE_LAMBDA {
        ahead.step();
        tile<Form, Rows, kPanelVectors, kQueries>(
            weights + query, 1, values, words, [&](int r, int v, V sum) OW_INLINE_LAMBDA {
              float* out = results + (query + r) * width + at + v * kLanes;
              mul_add(V::load(out), V::broadcast(shrink[query + r]), sum).store(out);
            });
      });
    }
  }

  static const float* by_query(const float* results, int, int, float*) { return results; }

 private:
  static constexpr int kValueWords = kKeys / Form::kDepth * kPanelColumns;  // of a block's panel
};

}  // namespace ow::attention::OW_ISA
