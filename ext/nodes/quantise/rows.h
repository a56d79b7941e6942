// The left operand of an integer product: rows of uint8 codes, each with its scale and zero point.
#pragma once

#include "kernels/gemm/gemm.h"
#include "runtime/parallel.h"
#include "runtime/range.h"

namespace ow {

struct CodedRows {
  int64_t count, depth;
  gemm::RowFacts* facts;
  uint8_t* codes;
  bool in_chunks = false;  // as [chunk][row][kCodeRoom]; only for quantising on one thread

  static int64_t stride_for(int64_t depth) { return divide_up(depth, kCodeRoom) * kCodeRoom; }
  int64_t stride() const { return stride_for(depth); }
  CodedRows part(Range rows) const {
    return {rows.count, depth, facts + rows.first, codes + rows.first * stride()};
  }
};

struct Scaling {
  float scale;
  int32_t zero;
};

// As DynamicQuantizeLinear has it.
Scaling scaling_of_tensor(Extremes extremes);

class RowCoder {
 public:
  // If `less_128`, the product will take each code as that much less.
  RowCoder(Isa isa, bool less_128, int most_workers)
      : kernels_(quantise_kernels_for(isa)), shift_(less_128 * 128), most_workers_(most_workers) {}

  Extremes extremes_of(const float* x, int64_t count, const Parallel& parallel) const;

  // With no `scaling`, each row gets its own, whose scale is NaN if the row is not all finite.
  void quantise(const float* x, const Scaling* scaling, const CodedRows& rows) const;
  void quantise(const float* x, const Scaling* scaling, const CodedRows& rows,
                const Parallel& parallel) const;
  // For codes that came as uint8 or int8.
  void copy(const void* codes, DType dtype, Scaling scaling, const CodedRows& rows,
            const Parallel& parallel) const;

 private:
  template <class Body>
  void in_parts(int64_t rows, int64_t width, const Parallel& parallel, const Body& body) const;
  gemm::RowFacts facts_of(Scaling scaling, uint32_t sum, int64_t depth) const;

  const QuantiseKernels& kernels_;
  int32_t shift_;
  int most_workers_;
};

}  // namespace ow
