// softmax(masked(scale * q * k^T)) * v for one head, in blocks, with a running maximum and sum.
// A query's bits depend on its block of kQueryStep queries, and never on how work is shared out.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/quantise/quantise.h"
#include "runtime/dispatch.h"
#include "runtime/dtype.h"

namespace ow::attention {

// One row for each query or key.
struct Rows {
  void* data;
  DType dtype;
  int64_t stride;  // in elements; 0 repeats one row
};

// One number for each pair of a query and a key.
struct Plane {
  const void* data;  // null if it is absent
  DType dtype;
  int64_t query_stride;
  int64_t key_stride;  // 0 or 1
};

// They apply in this order: score = (keep ? score + bias : fill) + mask.
enum { kBias, kKeep, kMask, kPlanes };

struct Masks {
  Plane planes[kPlanes];
  float fill;
  bool inverted;             // keep marks the scores to replace
  const int32_t* positions;  // of each query and key in the planes; null for its own number
  int64_t diagonal;          // query i sees no key after i + diagonal
};

// Which queries get zeros: none, those that see no key, or all whose weights are NaN.
enum class Mending { none, empty, nan };

struct Head {
  Rows q, k, v, y;
  int64_t queries, keys;
  int size, value_size;
  float scale;
  float cap;  // unless 0, a score s becomes cap * tanh(s / cap) before the masks
  Masks masks;
  Mending mending;
  Extremes* extremes = nullptr;  // of y, to be brought up to date
  const Head* next = nullptr;    // to be fetched into the cache meanwhile
};

inline constexpr int kQueryStep = 32;
inline constexpr int kMostFewQueries = 8;  // in one call of AttentionKernels::rows

struct Method {
  // How many queries one call should take, a multiple of kQueryStep, and the scratch for them.
  int (*most_queries)(int size, int value_size);
  size_t (*scratch_bytes)(int size, int value_size);
  // `first` is a multiple of kQueryStep.
  void (*attend)(const Head& head, int64_t first, int count, float* scratch);
};

struct AttentionKernels {
  Method blocks;
  Method rows;      // each query by itself, with the keys and values read in place
  int few_queries;  // up to which that is faster; at most kMostFewQueries
};

OW_DECLARE_KERNELS(AttentionKernels, attention_kernels)

// They round q, k, v and the weights to bfloat16, and multiply pairs: on vectors, and on AMX.
namespace avx512_bf16 {
extern const Method paired_blocks, matrix_blocks;
}  // namespace avx512_bf16

}  // namespace ow::attention
