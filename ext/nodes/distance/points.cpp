#include "nodes/distance/points.h"

#include <type_traits>

#include "kernels/convert/convert.h"

namespace ow {
namespace {

template <class T>
void widen_run(const void* source, DType dtype, int64_t count, Isa isa, T* out) {
  if (dtype == DType::f64) {
    std::copy_n(static_cast<const double*>(source), count, out);
  } else if (dtype == DType::f32) {
    std::copy_n(static_cast<const float*>(source), count, out);
  } else if constexpr (std::is_same_v<T, float>) {
    const ConvertKernels& kernels = convert_kernels_for(isa);
    (dtype == DType::f16 ? kernels.from_f16 : kernels.from_bf16)(source, out, 0, count);
  } else {
    constexpr int64_t kPiece = 512;
    float piece[kPiece];
    for (int64_t done = 0; done < count; done += kPiece) {
      const int64_t size = std::min(kPiece, count - done);
      widen_run(static_cast<const Float16*>(source) + done, dtype, size, isa, piece);
      std::copy_n(piece, size, out + done);
    }
  }
}

}  // namespace

template <class T>
void Points::widen(Range rows, Range run, Isa isa, T* out) const {
  if (run.count == features)
    return widen_run(row(rows.first), dtype, rows.count * features, isa, out);
  for (int64_t index = rows.first; index < rows.end(); ++index, out += run.count)
    widen_run(row(index) + run.first * size_of(dtype), dtype, run.count, isa, out);
}

template void Points::widen(Range, Range, Isa, float*) const;
template void Points::widen(Range, Range, Isa, double*) const;

}  // namespace ow
