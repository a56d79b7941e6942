#include "kernels/convert/convert.h"

#include "simd/pairs.h"

namespace ow::OW_ISA {
namespace {

template <class From, class To>
void convert(const void* input, void* output, int64_t begin, int64_t end) {
  constexpr int kLanes = Vec<float>::lanes;
  const From* x = static_cast<const From*>(input);
  To* y = static_cast<To*>(output);
  if constexpr (kNarrowsTwo<To>) {
    for (; begin + 2 * kLanes <= end; begin += 2 * kLanes)
      store_two(y + begin, load_wide(x + begin), load_wide(x + begin + kLanes));
  }
  for (; begin + kLanes <= end; begin += kLanes) store_narrow(y + begin, load_wide(x + begin));
  if (const int rest = end - begin) store_narrow(y + begin, load_wide(x + begin, rest), rest);
}

}  // namespace

constinit const ConvertKernels convert_kernels{convert<Float16, float>, convert<BFloat16, float>,
                                               convert<float, Float16>, convert<float, BFloat16>};

}  // namespace ow::OW_ISA
