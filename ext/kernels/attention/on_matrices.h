// A block's two products on AMX, with the interface of OnVectors. The weights lie as its right
// operand must, so the values are the left one, and the results are held as [value][query].
#pragma once

#include "kernels/attention/scores.h"
#include "kernels/gemm/pack.h"
#include "simd/matrix.h"

namespace ow::attention::OW_ISA {

struct OnMatrices {
  using Form = Pairs;
  static constexpr int kWordStep = matrix::kSide;
  static constexpr bool kTransposes = true;

  OnMatrices() { matrix::claim(); }
  ~OnMatrices() { matrix::release(); }

  template <class Stored>
  static void pack_values(const gemm::Operand& v, int size, int keys, float* values) {
    pack_rows<Pairs, Stored>(v, size, keys, values);
  }

  template <int N>
  static void score(Scores<Form, N>& scores, const Block& block, const float* keys, int64_t stride,
                    const float* queries, int words, float scale, Prefetcher& ahead) {
    for (int key = 0; key < block.keys; key += 2 * kWordStep) {
      Sums::start();
      for (int word = 0; word < words; word += kWordStep)
        Sums::add(keys + key * stride + word, stride, queries + word * kQueries);
      Sums::finish(scores.at(key, 0));
    }
    const float* products = scores.at(0, 0);
    scores.fill(scale, [&](const auto& take) OW_INLINE_LAMBDA {
      for (int key = 0, keys = block.keys; key < keys; ++key, products += kQueries) {
        if (key % kMostRows == 0) ahead.step();
        OW_UNROLLED
        for (int v = 0; v < N; ++v) take(key, v, V::load(products + v * kLanes));
      }
    });
  }

  OW_INLINE static void while_weighing(int key) {
    if (key % 16 == 8) matrix::stay_awake();
  }

  // The results shrink first, so that nothing waits for the unit.
  static void add_weighted(float* weights, const Block& block, const float* values, int size,
                           const float* shrink, float* results, Prefetcher& ahead) {
    const int words = (block.keys + 1) / 2, padded = round_up(words, kWordStep);
    for (int at = words * kQueries; at < padded * kQueries; at += kLanes)
      V::zero().store(weights + at);
    const V left = V::load(shrink);
    const V right = block.queries > kLanes ? V::load(shrink + kLanes) : V::zero();
    for (int row = 0; row < size; ++row) {
      if (row % kMostRows == 0) ahead.step();
      float* out = results + row * kQueries;
      (V::load(out) * left).store(out), (V::load(out + kLanes) * right).store(out + kLanes);
    }
    for (int first = 0; first < size; first += 2 * kWordStep) {
      Sums::start(results + first * kQueries);
      for (int word = 0; word < words; word += kWordStep)
        Sums::add(values + word * size + first * kWordStep, kWordStep, weights + word * kQueries);
      Sums::finish(results + first * kQueries);
    }
  }

  static const float* by_query(const float* results, int queries, int width, float* spare) {
    for (int query = 0; query < queries; query += kLanes) {
      for (int first = 0; first < width; first += kLanes) {
        V square[kLanes];
        OW_UNROLLED
        for (int i = 0; i < kLanes; ++i)
          square[i] = V::load(results + (first + i) * kQueries + query);
        transpose(square);
        OW_UNROLLED
        for (int i = 0; i < kLanes; ++i) square[i].store(spare + (query + i) * width + first);
      }
    }
    return spare;
  }

 private:
  using Sums = matrix::Sums<true>;
};

}  // namespace ow::attention::OW_ISA
