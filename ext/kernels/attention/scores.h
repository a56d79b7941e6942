// One block of scores, held as [key][query]. With a query in each lane, a softmax needs no step
// across lanes.
#pragma once

#include "kernels/activation/exponential.h"
#include "kernels/attention/masks.h"
#include "kernels/attention/prefetch.h"
#include "kernels/gemm/tiles.h"

namespace ow::attention::OW_ISA {

inline constexpr int kQueries = kPanelColumns;  // of a block
static_assert(kQueryStep % kQueries == 0);

inline constexpr int kMostRows = kLanes == 16 ? 8 : kTileRows;

// Whether the queries take the scale, in place of the scores. Pairs would be rounded twice.
template <class Form>
inline constexpr bool kScalesQueries = Form::kDepth == 1;

// N vectors of queries.
template <class Form, int N>
class Scores {
  using T = float;
  static constexpr int kKeysAtOnce = kLanes == 16 ? 2 : Form::kDepth;  // in an exp
  static constexpr bool kFindsTop = kLanes == 16;  // while multiplying, if registers are free

 public:
  Scores(float* space, const Block& block) : data_(space), block_(block) {}

  float* at(int key, int v) const { return data_ + key * kQueries + v * kLanes; }

  // each(take) calls take(key, v, product) for all the products of queries and keys.
  template <class Each>
  OW_INLINE void fill(float scale, const Each& each) {
    float* const data = data_;
    auto top = OW_EACH(V::broadcast(-kInfinity));
    each([&](int key, int v, V product) OW_INLINE_LAMBDA {
      const V score = kScalesQueries<Form> ? product : product * V::broadcast(scale);
      score.store(data + key * kQueries + v * kLanes);
      if (kFindsTop) top.parts[v] = greater(score, top[v]);
    });
    top_ = top, knows_top_ = kFindsTop;
  }

  void cap_at(float cap) {
    knows_top_ = false;
    for (int key = 0; key < block_.keys; ++key) {
      OW_UNROLLED
      for (int v = 0; v < N; ++v) capped(V::load(at(key, v)), cap).store(at(key, v));
    }
  }

  void apply(const Patch& patch, int plane, float fill) {
    knows_top_ = false;
    const auto update = [&](int key, int v, V value) OW_INLINE_LAMBDA {
      masked(V::load(at(key, v)), plane, value, V::broadcast(fill)).store(at(key, v));
    };
    if (patch.stride == 0) {
      for (int key = 0; key < block_.keys; ++key) {
        OW_UNROLLED
        for (int v = 0; v < N; ++v) update(key, v, V::broadcast(patch.data[key]));
      }
      return;
    }
    for (int v = 0; v < N; ++v) {
      for (int key = 0; key < block_.keys; key += kLanes) {
        V square[kLanes];
        OW_UNROLLED
        for (int i = 0; i < kLanes; ++i) {
          const int query = at_most(v * kLanes + i, block_.queries - 1);
          square[i] = V::load(patch.data + query * patch.stride + key);
        }
        transpose(square);
        OW_UNROLLED
        for (int i = 0; i < kLanes; ++i) update(key + i, v, square[i]);
      }
    }
  }

  void hide_future(int64_t diagonal) {
    const int64_t seen_by_all = block_.query + diagonal + 1 - block_.key;
    for (int64_t key = seen_by_all < 0 ? 0 : seen_by_all; key < block_.keys; ++key) {
      knows_top_ = false;
      for (int v = 0; v < N; ++v) {
        const int blind = at_most(key - seen_by_all + 1 - v * kLanes, kLanes);
        if (blind <= 0) break;
        select(Mask<T>::first(blind), V::broadcast(-kInfinity), V::load(at(key, v)))
            .store(at(key, v));
      }
    }
  }

  // Turns the scores into weights, as words of the Form. Brings each query's running maximum and
  // sum up to date, and says by what its earlier results must shrink. meanwhile(key) is called
  // for every few keys.
  template <class Meanwhile>
  void exponentiate(float* maxima, float* sums, float* shrink, const Meanwhile meanwhile) {
    // Keys go in pairs, and the odd one's partner weighs nothing.
    const int keys = round_up(block_.keys, 2);
    float* const data = data_;
    const auto row = [&](int key) OW_INLINE_LAMBDA { return data + key * kQueries; };
    if (keys > block_.keys) {
      for (int v = 0; v < N; ++v) V::broadcast(-kInfinity).store(at(block_.keys, v));
    }
    auto before = OW_EACH(V::load(maxima + i * kLanes));
    auto top = before, other = before;
    if (knows_top_) other = top_;
    for (int key = 0; !knows_top_ && key < keys; key += 2) {
      top = OW_EACH(greater(V::load(row(key) + i * kLanes), top[i]));
      other = OW_EACH(greater(V::load(row(key + 1) + i * kLanes), other[i]));
    }
    top = OW_EACH(greater(other[i], top[i]));

    auto sum = OW_EACH(V::zero());
    for (int key = 0; key < keys; key += kKeysAtOnce) {
      meanwhile(key);
      auto weights = quick_exp(Group<T, kKeysAtOnce * N>::of([&](int i) OW_INLINE_LAMBDA {
        return V::load(row(key + i / N) + i % N * kLanes) - top[i % N];
      }));
      OW_UNROLLED
      for (int k = 0; k < kKeysAtOnce; ++k) sum = OW_EACH(sum[i] + weights[k * N + i]);
      OW_UNROLLED
      for (int i = 0; i < kKeysAtOnce / Form::kDepth * N; ++i) {
        V words = weights[i];
        if constexpr (Form::kDepth == 2) words = make_pairs(words, weights[N + i]);
        words.store(row(key / Form::kDepth + i / N) + i % N * kLanes);
      }
    }
    auto factor = quick_exp(OW_EACH(before[i] - top[i]));
    OW_UNROLLED
    for (int v = 0; v < N; ++v) {
      top[v].store(maxima + v * kLanes);
      factor[v].store(shrink + v * kLanes);
      mul_add(V::load(sums + v * kLanes), factor[v], sum[v]).store(sums + v * kLanes);
    }
  }

 private:
  float* data_;
  Block block_;
  Group<T, N> top_;  // of each query's scores
  bool knows_top_ = false;
};

}  // namespace ow::attention::OW_ISA
