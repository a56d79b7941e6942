// Few queries, as against a decoder's cache: keys and values are read once, where they lie.
#pragma once

#include "kernels/activation/exponential.h"
#include "kernels/attention/finish.h"

namespace ow::attention::OW_ISA {

inline constexpr int kSpan = 32 * kKeys;  // keys whose scores are kept at once
inline constexpr int kShortestStream = 32;

// One core reads memory half again as fast in several long streams as in one. So a span's keys are
// cut into a stream for each lane, and a few that are left over.
OW_INLINE int stream_length(int keys) {
  const int length = keys / kLanes;
  // An odd number keeps the streams out of each other's cache sets.
  return length > kShortestStream ? (length - 1) | 1 : 0;
}

template <class Stored>
class FewQueries {
 public:
  FewQueries(const Head& head, int64_t first, int count, float* scratch)
      : head_(head),
        first_(first),
        count_(count),
        q_stride_(round_up(head.size, kLanes)),
        result_stride_(round_up(head.value_size, kLanes)),
        weights_(scratch),
        q_(weights_ + count * kSpan),
        results_(q_ + count * q_stride_) {
    for (int i = 0; i < count; ++i) {
      const Stored* q = static_cast<const Stored*>(head.q.data) + (first + i) * head.q.stride;
      for (int at = 0; at < head.size; at += kLanes)
        load_up_to(q + at, head.size - at).store(q_ + i * q_stride_ + at);
      maxima_[i] = kLowest, sums_[i] = 0;
    }
    for (int at = 0; at < count * result_stride_; at += kLanes) V::zero().store(results_ + at);
  }

  void run() {
    const int64_t keys = visible_keys(head_, head_.queries);
    for (int64_t key = 0; key < keys; key += kSpan) {
      const int count = at_most(keys - key, kSpan);
      score(key, count);
      for (int query = 0; query < count_; ++query) weigh(query, key, count);
      add_values(key, count);
    }
    write_results(head_, first_, count_, results_, result_stride_, sums_);
  }

 private:
  // Of kLanes keys that lie `step` apart. Beyond `count`, the last is repeated.
  OW_INLINE V dots(int query, const Stored* keys, int64_t step, int count) const {
    const int size = head_.size;
    const float* const own = q_ + query * q_stride_;
    const Stored* rows[kLanes];
    V sums[kLanes];
    OW_UNROLLED
    for (int i = 0; i < kLanes; ++i) {
      rows[i] = keys + at_most(i, count - 1) * step;
      sums[i] = V::zero();
    }
    const auto take = [&](int at, int n) OW_INLINE_LAMBDA {
      const V q = V::load(own + at);
      OW_UNROLLED
      for (int i = 0; i < kLanes; ++i) sums[i] = mul_add(q, load_up_to(rows[i] + at, n), sums[i]);
    };
    int at = 0;
    for (; at + kLanes <= size; at += kLanes) take(at, kLanes);
    if (at < size) take(at, size - at);
    return fold_each(sums, [](V a, V b) OW_INLINE_LAMBDA { return a + b; }) *
           V::broadcast(head_.scale);
  }

  void score(int64_t first, int count) {
    const int64_t stride = head_.k.stride;
    const Stored* keys = static_cast<const Stored*>(head_.k.data) + first * stride;
    const int length = stream_length(count);
    for (int key = 0; key < length; ++key) {
      for (int query = 0; query < count_; ++query) {
        float scores[kLanes];
        dots(query, keys + key * stride, length * stride, kLanes).store(scores);
        OW_UNROLLED
        for (int i = 0; i < kLanes; ++i) weights_[query * kSpan + i * length + key] = scores[i];
      }
    }
    for (int key = length * kLanes; key < count; key += kLanes) {
      for (int query = 0; query < count_; ++query) {
        dots(query, keys + key * stride, stride, at_most(count - key, kLanes))
            .store(weights_ + query * kSpan + key);
      }
    }
  }

  // Applies the masks to those scores, and returns the greatest in each lane.
  OW_INLINE V mask(const Block& block, float* scores) const {
    float space[kPlanes * kKeys];
    const Patches patches(head_.masks, block, space);
    V top = V::broadcast(kLowest);
    for (int key = 0; key < block.keys; key += kLanes) {
      V score = V::load(scores + key);
      if (head_.cap != 0) score = capped(score, head_.cap);
      for (int i = 0; i < kPlanes; ++i) {
        if (!patches.matters[i]) continue;
        score = masked(score, i, V::load(patches.of[i].data + key), V::broadcast(head_.masks.fill));
      }
      score = select(Mask<float>::first(at_most(block.keys - key, kLanes)), score,
                     V::broadcast(-kInfinity));
      score.store(scores + key);
      top = greater(score, top);
    }
    return top;
  }

  // Turns a query's scores into weights, and brings what it has so far to their maximum.
  void weigh(int query, int64_t first, int count) {
    float* const weights = weights_ + query * kSpan;
    const int64_t visible = visible_keys(head_, first_ + query + 1) - first;
    const int seen = visible < 0 ? 0 : at_most(visible, count);
    const V before = V::broadcast(maxima_[query]);
    V top = before;
    for (int key = 0; key < seen; key += kKeys) {
      const Block block{first_ + query, first + key, 1, at_most(seen - key, kKeys)};
      top = greater(mask(block, weights + key), top);
    }
    top = V::broadcast(maxima_[query] = max_lanes(top));
    const auto from_top = [&](V score) OW_INLINE_LAMBDA {
      return quick_exp(Group<float, 1>{score - top})[0];
    };
    V total = V::zero();
    int key = 0;
    while (key < seen) {
      V part = V::zero();
      for (const int end = at_most(key + kKeys, seen); key < end; key += kLanes) {
        const V weight = from_top(V::load(weights + key));
        weight.store(weights + key);
        part = part + weight;
      }
      total = total + part;
    }
    for (; key < count; key += kLanes) V::zero().store(weights + key);

    const V shrink = from_top(before);
    sums_[query] = sums_[query] * greatest_of<float, kLanes>(&shrink) + sum_lanes(total);
    float* const result = results_ + query * result_stride_;
    for (int at = 0; first > 0 && at < result_stride_; at += kLanes)
      (V::load(result + at) * shrink).store(result + at);
  }

  // A block of keys at a time, which stays in the cache for the other queries.
  void add_values(int64_t first, int count) {
    constexpr int kEach = kKeys / kLanes;
    const int length = stream_length(count);
    for (int key = 0; key < length; key += kEach)
      add_block<kLanes>(first, {key, at_most(length - key, kEach), length});
    for (int key = length * kLanes; key < count; key += kKeys)
      add_block<1>(first, {key, at_most(count - key, kKeys), 0});
  }

  // So many keys from that one on, in each of some streams that lie `apart`.
  struct Run {
    int key, count, apart;
  };

  template <int kStreams>
  void add_block(int64_t first, Run run) {
    const int size = head_.value_size;
    const Stored* values = static_cast<const Stored*>(head_.v.data) + first * head_.v.stride;
    for (int query = 0; query < count_; ++query) {
      int at = 0;
      for (; at + 8 * kLanes <= size; at += 8 * kLanes) add<8, kStreams>(query, values, run, at);
      for (; at + 4 * kLanes <= size; at += 4 * kLanes) add<4, kStreams>(query, values, run, at);
      for (; at < size; at += kLanes) add<1, kStreams>(query, values, run, at, size - at);
    }
  }

  template <int N, int kStreams>
  OW_INLINE void add(int query, const Stored* values, Run run, int at, int lanes = kLanes) {
    using T = float;
    const int64_t stride = head_.v.stride;
    const float* const weights = weights_ + query * kSpan;
    auto sums = OW_EACH(V::zero());
    for (int start = run.key; start < run.key + run.count; ++start) {
      int64_t key = start;
      OW_NOT_UNROLLED
      for (int stream = 0; stream < kStreams; ++stream, key += run.apart) {
        if (__builtin_bit_cast(uint32_t, weights[key]) == 0) continue;  // hidden
        const V weight = V::broadcast(weights[key]);
        const Stored* row = values + key * stride + at;
        sums = OW_EACH(mul_add(weight, load_up_to(row + i * kLanes, lanes), sums[i]));
      }
    }
    float* const result = results_ + query * result_stride_ + at;
    OW_UNROLLED
    for (int i = 0; i < N; ++i) (V::load(result + i * kLanes) + sums[i]).store(result + i * kLanes);
  }

  const Head& head_;
  const int64_t first_;
  const int count_, q_stride_, result_stride_;
  float *weights_, *q_, *results_;
  float maxima_[kMostFewQueries], sums_[kMostFewQueries];
};

inline constexpr Method kRows{
    [](int, int) { return kQueryStep; },
    [](int size, int value_size) {
      return kMostFewQueries * (size_t{2} * kLanes + size + value_size + kSpan) * sizeof(float);
    },
    [](const Head& head, int64_t first, int count, float* scratch) {
      typed(head.q.data, head.q.dtype, [&]<class Stored>(const Stored*) {
        FewQueries<Stored>(head, first, count, scratch).run();
      });
    }};

}  // namespace ow::attention::OW_ISA
