// Few queries, as against a decoder's cache: keys and values are read once, where they lie.
#pragma once

#include "kernels/activation/exponential.h"
#include "kernels/attention/finish.h"

namespace ow::attention::OW_ISA {

template <class Stored>
class OneQuery {
 public:
  OneQuery(const Head& head, int64_t query, float* scratch)
      : head_(head), query_(query), q_(scratch), result_(q_ + round_up(head.size, kLanes)) {
    const Stored* q = static_cast<const Stored*>(head.q.data) + query * head.q.stride;
    for (int at = 0; at < head.size; at += kLanes)
      load_up_to(q + at, head.size - at).store(q_ + at);
    for (int at = 0; at < head.value_size; at += kLanes) V::zero().store(result_ + at);
  }

  void run() {
    const int64_t keys = visible_keys(head_, query_ + 1);
    for (int64_t key = 0; key < keys; key += kKeys)
      meet({query_, key, 1, at_most(keys - key, kKeys)});
    write_results(head_, query_, 1, result_, 0, &sum_);
  }

 private:
  // Of kLanes keys. Beyond `count`, the last is repeated.
  OW_INLINE V dots(const Stored* keys, int count) const {
    const int size = head_.size;
    const Stored* rows[kLanes];
    V sums[kLanes];
    OW_UNROLLED
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = keys + at_most(i, count - 1) * head_.k.stride;
      sums[i] = V::zero();
    }
    const auto step = [&](int at, int n) OW_INLINE_LAMBDA {
      const V q = V::load(q_ + at);
      OW_UNROLLED
      for (int i = 0; i < kLanes; ++i) sums[i] = mul_add(q, load_up_to(rows[i] + at, n), sums[i]);
    };
    int at = 0;
    for (; at + kLanes <= size; at += kLanes) step(at, kLanes);
    if (at < size) step(at, size - at);
    return fold_each(sums, [](V a, V b) OW_INLINE_LAMBDA { return a + b; });
  }

  void meet(const Block& block) {
    float space[kPlanes * kKeys], weights[kKeys];
    const Patches patches(head_.masks, block, space);
    const Stored* keys = static_cast<const Stored*>(head_.k.data) + block.key * head_.k.stride;
    V top = V::broadcast(maximum_);
    for (int key = 0; key < block.keys; key += kLanes) {
      const int count = at_most(block.keys - key, kLanes);
      V score = dots(keys + key * head_.k.stride, count) * V::broadcast(head_.scale);
      for (int i = 0; i < kPlanes; ++i) {
        if (!patches.matters[i]) continue;
        score = masked(score, i, V::load(patches.of[i].data + key), V::broadcast(head_.masks.fill));
      }
      score = select(Mask<float>::first(count), score, V::broadcast(-kInfinity));
      score.store(weights + key);
      top = greater(score, top);
    }
    const float before = maximum_;
    maximum_ = max_lanes(top);
    const auto from_top = [&](V score) OW_INLINE_LAMBDA {
      return quick_exp(Group<float, 1>{score - V::broadcast(maximum_)})[0];
    };
    V total = V::zero();
    for (int key = 0; key < block.keys; key += kLanes) {
      const V weight = from_top(V::load(weights + key));
      weight.store(weights + key);
      total = total + weight;
    }
    const float added = sum_lanes(total);
    if (added == 0) return;
    const V shrink = from_top(V::broadcast(before));
    sum_ = sum_ * greatest_of<float, kLanes>(&shrink) + added;

    int at = 0;
    for (; at + 8 * kLanes <= head_.value_size; at += 8 * kLanes)
      add<8>(block, weights, shrink, at, kLanes);
    for (; at + 4 * kLanes <= head_.value_size; at += 4 * kLanes)
      add<4>(block, weights, shrink, at, kLanes);
    for (; at < head_.value_size; at += kLanes)
      add<1>(block, weights, shrink, at, head_.value_size - at);
  }

  template <int N>
  OW_INLINE void add(const Block& block, const float* weights, V shrink, int at, int lanes) {
    using T = float;
    const int64_t stride = head_.v.stride;
    const Stored* row = static_cast<const Stored*>(head_.v.data) + block.key * stride + at;
    auto sums = OW_EACH(V::zero());
    for (int key = 0; key < block.keys; ++key) {
      const V weight = V::broadcast(weights[key]);
      sums = OW_EACH(mul_add(weight, load_up_to(row + key * stride + i * kLanes, lanes), sums[i]));
    }
    OW_UNROLLED
    for (int i = 0; i < N; ++i) {
      float* out = result_ + at + i * kLanes;
      mul_add(V::load(out), shrink, sums[i]).store(out);
    }
  }

  const Head& head_;
  const int64_t query_;
  float *q_, *result_;
  float maximum_ = kLowest, sum_ = 0;
};

inline constexpr Method kRows{[](int, int) { return kQueryStep; },
                              [](int size, int value_size) {
                                return (size_t{2} * kLanes + size + value_size) * sizeof(float);
                              },
                              [](const Head& head, int64_t first, int count, float* scratch) {
                                typed(head.q.data, head.q.dtype, [&]<class Stored>(const Stored*) {
                                  for (int i = 0; i < count; ++i)
                                    OneQuery<Stored>(head, first + i, scratch).run();
                                });
                              }};

}  // namespace ow::attention::OW_ISA
