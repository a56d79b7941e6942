// What a method's Study finds in constant weights, for each pass over them.
#pragma once

#include <optional>

#include "nodes/gemm/blocks.h"
#include "runtime/buffer.h"

namespace ow::gemm {

class Findings {
 public:
  // Whether a matrix is large enough to repay what the method does to each row of A.
  static bool may_pay(const Method& method, int64_t columns, int64_t depth);

  // None, if these weights do not suit the method. They are packed for it, from `given`.
  static std::optional<Findings> of(const GemmKernels& kernels, const Method& method,
                                    const Operand& given, const Panels& panels, int64_t columns,
                                    int64_t depth);

  bool pay_for(const Method& method, int64_t rows) const;

  void add_to(Panels& panels) const {
    panels.findings = static_cast<const char*>(buffer_.data());
    panels.findings_bytes = pass_bytes_;
  }

 private:
  Findings(int64_t passes, int64_t pass_bytes);

  Buffer buffer_;
  int64_t pass_bytes_;
  int least_rows_ = 0;
};

}  // namespace ow::gemm
