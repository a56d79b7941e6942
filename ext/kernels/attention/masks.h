// Reads the masks for a block of queries and keys, and says what they come to.
#pragma once

#include "kernels/attention/attention.h"
#include "kernels/gemm/words.h"
#include "simd/mask.h"
#include "simd/math.h"

namespace ow::attention::OW_ISA {

using namespace ow::gemm::OW_ISA;
using V = Vec<float>;

inline constexpr int kKeys = 64;  // of a block
inline constexpr float kInfinity = __builtin_inff();
inline constexpr float kLowest = -__FLT_MAX__;

OW_INLINE int round_up(int value, int step) { return (value + step - 1) / step * step; }

// Calls visit with the pointer in its own type.
template <class Visit>
OW_INLINE void typed(const void* data, DType dtype, const Visit& visit) {
  void* const p = const_cast<void*>(data);
  if (dtype == DType::f32) return visit(static_cast<float*>(p));
  if (dtype == DType::f16) return visit(static_cast<Float16*>(p));
  visit(static_cast<BFloat16*>(p));
}

struct Block {
  int64_t query, key;  // the first
  int queries, keys;
};

// A block of a plane as floats. A keep is 1 or 0.
struct Patch {
  const float* data;
  int64_t stride;         // 0 if all queries have the same row
  float least, greatest;  // -inf and +inf if there is a NaN
};

inline void copy_row(const Masks& masks, const Plane& plane, int64_t query, const Block& block,
                     float* out) {
  const int32_t* positions = masks.positions;
  const int64_t row = (positions ? positions[query] : query) * plane.query_stride;
  const bool dense = plane.key_stride == 1 &&
                     (!positions || positions[block.key + block.keys - 1] - positions[block.key] ==
                                        block.keys - 1);
  const auto index = [&](int key) {
    return row + (positions ? positions[block.key + key] : block.key + key) * plane.key_stride;
  };
  const int keys = block.keys;
  if (plane.dtype == DType::boolean) {
    const uint8_t* flags = static_cast<const uint8_t*>(plane.data);
    const int dropped = !masks.inverted;
    if (dense) {
      flags += index(0);
      for (int key = 0; key < keys; ++key) out[key] = (flags[key] == 0) ^ dropped;
    } else {
      for (int key = 0; key < keys; ++key) out[key] = (flags[index(key)] == 0) ^ dropped;
    }
    return;
  }
  typed(plane.data, plane.dtype, [&](const auto* values) {
    if (dense) {
      values += index(0);
      for (int key = 0; key < keys; key += kLanes)
        load_up_to(values + key, keys - key).store(out + key);
    } else {
      for (int key = 0; key < keys; ++key) out[key] = sum_lanes(load_wide(values + index(key), 1));
    }
  });
}

// `space` holds kKeys floats for each query.
inline Patch read_patch(const Masks& masks, const Plane& plane, const Block& block, float* space) {
  const int rows = plane.query_stride == 0 ? 1 : block.queries;
  const int padded = round_up(block.keys, kLanes);
  Patch patch{space, rows == 1 ? 0 : kKeys, 0, 0};
  if (plane.dtype == DType::f32 && plane.key_stride == 1 && !masks.positions &&
      padded == block.keys) {
    patch.data =
        static_cast<const float*>(plane.data) + block.query * plane.query_stride + block.key;
    patch.stride = rows == 1 ? 0 : plane.query_stride;
  } else {
    for (int row = 0; row < rows; ++row) {
      float* out = space + row * kKeys;
      copy_row(masks, plane, block.query + row, block, out);
      for (int key = block.keys; key < padded; ++key) out[key] = out[0];
    }
  }
  V least = V::load(patch.data), greatest = least;
  Mask<float> unordered = is_nan(least);
  for (int row = 0; row < rows; ++row) {
    for (int key = 0; key < padded; key += kLanes) {
      const V value = V::load(patch.data + row * patch.stride + key);
      least = lesser(least, value);
      greatest = greater(greatest, value);
      unordered = unordered | is_nan(value);
    }
  }
  const bool spoilt = unordered.any();
  patch.least = spoilt ? -kInfinity : -max_lanes(V::zero() - least);
  patch.greatest = spoilt ? kInfinity : max_lanes(greatest);
  return patch;
}

// The greatest value of each plane in a block, which bounds what the block's scores can become.
struct Ceiling {
  float bias = 0, mask = 0;
  bool keeps_any = true, fills_any = false;

  // Rounding is monotonic, so this holds in floating point too.
  float over(float greatest_score, float fill) const {
    float top = keeps_any ? greatest_score + bias : fill;
    if (fills_any && fill > top) top = fill;
    return top + mask;
  }
};

struct Patches {
  Patch of[kPlanes];
  bool matters[kPlanes] = {};
  Ceiling ceiling;

  Patches() {}  // that change no score

  // `space` holds kKeys floats for each query and plane.
  Patches(const Masks& masks, const Block& block, float* space) {
    for (int i = 0; i < kPlanes; ++i) {
      matters[i] = masks.planes[i].data != nullptr;
      if (!matters[i]) continue;
      of[i] = read_patch(masks, masks.planes[i], block, space + i * block.queries * kKeys);
      const float neutral = i == kKeep;
      matters[i] = of[i].least != neutral || of[i].greatest != neutral;
    }
    if (matters[kBias]) ceiling.bias = of[kBias].greatest;
    if (matters[kMask]) ceiling.mask = of[kMask].greatest;
    ceiling.fills_any = matters[kKeep];
    ceiling.keeps_any = !matters[kKeep] || of[kKeep].greatest != 0;
  }

  bool are_idle_for_all_queries(const Masks& masks) const {
    for (int i = 0; i < kPlanes; ++i) {
      if (matters[i] || (masks.planes[i].data && masks.planes[i].query_stride != 0)) return false;
    }
    return true;
  }
};

OW_INLINE V capped(V score, float cap) {
  return V::broadcast(cap) * tanh(score / V::broadcast(cap));
}

OW_INLINE V masked(V score, int plane, V value, V fill) {
  return plane == kKeep ? select(equal(value, V::zero()), fill, score) : score + value;
}

}  // namespace ow::attention::OW_ISA
