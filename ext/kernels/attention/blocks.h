// Many queries: each block of them meets a stretch of keys that is packed once and stays in cache.
#pragma once

#include "kernels/attention/finish.h"
#include "kernels/attention/scores.h"
#include "kernels/gemm/pack.h"

namespace ow::attention::OW_ISA {

// Products is OnVectors or OnMatrices.
template <class Products>
class Blocks {
  using Form = typename Products::Form;

 public:
  static constexpr Method method() {
    return {
        [](int size, int value_size) { return Sizes(size, value_size).queries; },
        [](int size, int value_size) { return Sizes(size, value_size).floats() * sizeof(float); },
        [](const Head& head, int64_t first, int count, float* scratch) {
          [[maybe_unused]] const Products products;
          Blocks(head, first, count, scratch).run();
        }};
  }

 private:
  static constexpr int kMostBlocks = 8;
  static constexpr int kTiles = (kKeys + kQueries) / kMostRows;  // at least, as two blocks meet
  // A block whose masks lower every score by this much waits until the maxima are known.
  static constexpr float kProbablyHidden = -200;

  struct Sizes {
    int words;      // of a query or key
    int key_words;  // with padding
    int width;      // of a result, with padding
    int queries;
    int blocks;  // of keys, in a stretch

    Sizes(int size, int value_size)
        : words(round_up((size + Form::kDepth - 1) / Form::kDepth, Products::kWordStep)),
          key_words(round_up(words, kLanes)),
          width(round_up(value_size, kPanelColumns)) {
      const int rows = (kCacheBytes / 2 / sizeof(float)) / (key_words + width + 1);
      queries = rows < kQueryStep ? kQueryStep : at_most(rows / kQueryStep * kQueryStep, 768);
      blocks = rows < 2 * kKeys ? 1 : at_most(rows / kKeys, kMostBlocks);
    }
    size_t block_floats() const {
      return size_t{kKeys} * key_words + size_t{kKeys} / Form::kDepth * width;
    }
    size_t spare_floats() const { return size_t{Products::kTransposes} * kQueries * width; }
    size_t floats() const {
      return (1 + kPlanes) * kKeys * kQueries + queries * (size_t{2} + words + width) +
             spare_floats() + blocks * block_floats();
    }
  };

  Blocks(const Head& head, int64_t first, int count, float* scratch)
      : head_(head),
        sizes_(head.size, head.value_size),
        first_(first),
        count_(count),
        ahead_(head),
        is_long_(!ahead_.has_room_for(head)) {
    if (head.next && ahead_.has_room_for(*head.next))
      ahead_.aim(*head.next, kTiles * (count / kQueries) * (head.keys / kKeys));
    const auto take = [&](size_t floats) { return (scratch += floats) - floats; };
    const size_t padded = round_up(count, kQueries);
    scores_ = take(kKeys * kQueries);
    patches_ = take(kPlanes * kKeys * kQueries);
    maxima_ = take(padded);
    sums_ = take(padded);
    results_ = take(padded * sizes_.width);
    queries_ = take(padded * sizes_.words);
    spare_ = take(sizes_.spare_floats());
    packed_ = scratch;
  }

  void run() {
    const int64_t keys = visible_keys(head_, first_ + count_), stretch = sizes_.blocks * kKeys;
    for (int64_t start = 0; start == 0 || start < keys; start += stretch) {
      for (int i = 0; i < kMostBlocks; ++i) is_packed_[i] = false, key_norms_[i] = -1, bare_[i] = 0;
      const bool begins = start == 0, ends = start + stretch >= keys;
      for (int query = 0; query < count_; query += kQueries) {
        const int queries = at_most(count_ - query, kQueries);
        if (begins) begin(query, queries);
        if (is_long_ && (begins || ends)) {
          const int next = query + queries;
          ahead_.aim(begins ? head_.q : head_.y, ends ? head_.y : head_.q, first_ + next,
                     at_most(count_ - next, kQueries), kTiles * sizes_.blocks / 2);
        }
        meet_stretch(query, start);
        if (!ends) continue;
        const float* results = Products::by_query(results_ + size_t(query) * sizes_.width, queries,
                                                  sizes_.width, spare_);
        write_results(head_, first_ + query, queries, results, sizes_.width, sums_ + query);
      }
    }
  }

  void begin(size_t query, int queries) {
    typed(head_.q.data, head_.q.dtype, [&]<class Stored>(const Stored* q) {
      pack_contiguous_columns<Form, Stored, float>(
          {q + (first_ + query) * head_.q.stride, head_.q.dtype, head_.q.stride, 1}, queries,
          head_.size, reinterpret_cast<char*>(queries_ + query * sizes_.words), 0);
    });
    const int filled = (head_.size + Form::kDepth - 1) / Form::kDepth;
    float* const packed = queries_ + query * sizes_.words;
    const V scale = V::broadcast(head_.scale);
    for (int at = 0; kScalesQueries<Form> && at < filled * kQueries; at += kLanes)
      (V::load(packed + at) * scale).store(packed + at);
    for (int at = filled * kQueries; at < sizes_.words * kQueries; at += kLanes)
      V::zero().store(packed + at);
    for (int at = 0; at < kQueries; at += kLanes) {
      V::broadcast(kLowest).store(maxima_ + query + at);
      V::zero().store(sums_ + query + at);
    }
    const size_t held = Products::kTransposes ? kQueries : queries;
    __builtin_memset(results_ + query * sizes_.width, 0, sizeof(float) * held * sizes_.width);
  }

  void meet_stretch(int query, int64_t start) {
    const int queries = at_most(count_ - query, kQueries);
    const int64_t keys = visible_keys(head_, first_ + query + queries);
    const auto block_at = [&](int index) {
      const int64_t key = start + index * kKeys;
      return Block{first_ + query, key, queries, at_most(keys - key, kKeys)};
    };
    Ceiling ceilings[kMostBlocks];
    unsigned waiting = 0;
    for (int i = 0; i < sizes_.blocks && start + i * kKeys < keys; ++i) {
      if (block_at(i).keys <= bare_[i]) {
        meet(block_at(i), i, Patches());
        continue;
      }
      const Patches patches(head_.masks, block_at(i), patches_);
      if (patches.are_idle_for_all_queries(head_.masks)) bare_[i] = block_at(i).keys;
      ceilings[i] = patches.ceiling;
      if (ceilings[i].over(0, head_.masks.fill) < kProbablyHidden) {
        waiting |= 1u << i;
      } else {
        meet(block_at(i), i, patches);
      }
    }
    if (!waiting) return;
    const float reach =
        __builtin_fabsf(head_.scale) * greatest_norm(head_.q, first_ + query, queries);
    for (int i = 0; waiting; ++i, waiting >>= 1) {
      if (!(waiting & 1)) continue;
      const Block block = block_at(i);
      if (key_norms_[i] < 0) {
        key_norms_[i] = greatest_norm(head_.k, block.key, at_most(head_.keys - block.key, kKeys));
      }
      // No score exceeds the product of the norms. The 2 covers every rounding.
      const float top = ceilings[i].over(2 * reach * key_norms_[i], head_.masks.fill);
      bool weightless = true;
      for (int q = 0; q < queries; ++q) weightless &= top - maxima_[query + q] < kVanishingExponent;
      if (!weightless) meet(block, i, Patches(head_.masks, block, patches_));
    }
  }

  // No less than any of these rows' Euclidean norms. Infinite if there is a NaN.
  float greatest_norm(const Rows& rows, int64_t first, int count) const {
    V greatest = V::zero();
    typed(rows.data, rows.dtype, [&](const auto* data) {
      for (int64_t row = first; row < first + count; ++row) {
        for (int at = 0; at < head_.size; at += kLanes) {
          greatest =
              max_or_nan(greatest, abs(load_up_to(data + row * rows.stride + at, head_.size - at)));
        }
      }
    });
    return is_nan(greatest).any() ? kInfinity : max_lanes(greatest) * __builtin_sqrtf(head_.size);
  }

  void pack(int64_t first, float* keys, float* values) const {
    const int count = at_most(head_.keys - first, kKeys), size = head_.size;
    typed(head_.k.data, head_.k.dtype, [&]<class Stored>(const Stored* k) {
      for (int key = 0; key < count; ++key) {
        const Stored* row = k + (first + key) * head_.k.stride;
        for (int at = 0; at < size; at += kLanes * Form::kDepth, keys += kLanes) {
          Form::along(row + at, size - at).store(keys);
        }
      }
      const Stored* v = static_cast<const Stored*>(head_.v.data) + first * head_.v.stride;
      Products::template pack_values<Stored>({v, head_.v.dtype, 1, head_.v.stride},
                                             head_.value_size, count, values);
    });
  }

  void meet(const Block& block, int index, const Patches& patches) {
    float* keys = packed_ + index * sizes_.block_floats();
    float* values = keys + size_t{kKeys} * sizes_.key_words;
    if (!is_packed_[index]) {
      pack(block.key, keys, values);
      const int64_t next = block.key + kKeys;
      if (is_long_) ahead_.aim(head_.k, head_.v, next, at_most(head_.keys - next, kKeys), kTiles);
    }
    is_packed_[index] = true;

    float shrink[kQueries];
    if (block.queries <= kQueries / 2) {
      weigh<kPanelVectors / 2>(block, keys, patches, shrink);
    } else {
      weigh<kPanelVectors>(block, keys, patches, shrink);
    }
    float* results = results_ + (block.query - first_) * sizes_.width;
    Products::add_weighted(scores_, block, values, head_.value_size, shrink, results, ahead_);
  }

  template <int N>
  void weigh(const Block& block, const float* keys, const Patches& patches, float* shrink) {
    const int64_t query = block.query - first_;
    Scores<Form, N> scores(scores_, block);
    Products::score(scores, block, keys, sizes_.key_words, queries_ + query * sizes_.words,
                    sizes_.words, head_.scale, ahead_);
    if (head_.cap != 0) scores.cap_at(head_.cap);
    for (int i = 0; i < kPlanes; ++i) {
      if (patches.matters[i]) scores.apply(patches.of[i], i, head_.masks.fill);
    }
    scores.hide_future(head_.masks.diagonal);
    scores.exponentiate(maxima_ + query, sums_ + query, shrink,
                        [](int key) OW_INLINE_LAMBDA { Products::while_weighing(key); });
  }

  const Head& head_;
  const Sizes sizes_;
  const int64_t first_;
  const int count_;
  Prefetcher ahead_;
  const bool is_long_;  // and so fetches its own rows, since the head before it could not
  float *scores_, *patches_, *maxima_, *sums_, *results_, *queries_, *spare_, *packed_;
  bool is_packed_[kMostBlocks];
  int bare_[kMostBlocks];  // how many of its keys are known to be masked for no query
  float key_norms_[kMostBlocks];
};

}  // namespace ow::attention::OW_ISA
