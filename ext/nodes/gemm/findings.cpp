#include "nodes/gemm/findings.h"

#include <algorithm>
#include <cstring>

#include "runtime/parallel.h"

namespace ow::gemm {

Findings::Findings(int64_t passes, int64_t pass_bytes)
    : buffer_(passes * pass_bytes), pass_bytes_(pass_bytes) {
  std::memset(buffer_.data(), 0, buffer_.bytes());
}

bool Findings::may_pay(const Method& method, int64_t columns, int64_t depth) {
  return columns >= method.study->least_columns && depth >= method.study->least_depth;
}

bool Findings::pay_for(const Method& method, int64_t rows) const {
  constexpr int kRowsPerIdleRow = 8;  // whose gain makes up for a row that the last band lacks
  const int band = method.kept.tiles->band_rows;
  const int64_t idle = band ? divide_up(rows, band) * band - rows : 0;
  return rows >= least_rows_ + kRowsPerIdleRow * idle;
}

std::optional<Findings> Findings::of(const GemmKernels& kernels, const Method& method,
                                     const Operand& given, const Panels& panels, int64_t columns,
                                     int64_t depth) {
  const int64_t step = pass_depth(method, depth);
  Findings findings(divide_up(depth, step), divide_up(method.study->bytes(columns, step), 64) * 64);
  char* own = static_cast<char*>(findings.buffer_.data());
  for (int64_t k = 0; k < depth; k += step, own += findings.pass_bytes_) {
    const PassWeights weights{from(given, 0, k), panels.data + panel_bytes(kernels, method.kept, k),
                              panels.panel_bytes, columns,
                              static_cast<int>(std::min(step, depth - k))};
    const int least_rows = method.study->examine(weights, own);
    if (least_rows == kUnsuited) return {};
    findings.least_rows_ = std::max(findings.least_rows_, least_rows);
  }
  return findings;
}

}  // namespace ow::gemm
