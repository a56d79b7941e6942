// Cuts a batch of products into tasks: by batch, rows and columns, never along the sum.
#pragma once

#include <array>

#include "nodes/gemm/blocks.h"
#include "runtime/attributes.h"
#include "runtime/parallel.h"
#include "runtime/tensor.h"

namespace ow::gemm {

struct Tuning {
  int64_t parallel_threshold;
  int64_t block_size;
  int64_t max_workers;
};

std::array<TuningParameter, 3> tuning_of(DType dtype);
Tuning tuned(const Attributes& attributes, DType dtype);

// The leading dimensions of the result, and each input's stride in elements along them.
struct Batch {
  Shape shape, a, b, c;
};

// Whether `multiply` would pack each row of a lone product's A once, and whole.
bool packs_rows_once(const GemmKernels& kernels, const Method& method, const Product& product,
                     const Tuning& tuning, const Parallel& parallel);

// `product` is the first of the batch. None of its sides is empty, though its depth may be.
void multiply(const GemmKernels& kernels, const Method& method, const Product& product,
              const Batch& batch, const Tuning& tuning, const Parallel& parallel);

}  // namespace ow::gemm
