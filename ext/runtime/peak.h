#pragma once

#include <cstdint>

#include "runtime/dtype.h"
#include "runtime/isa.h"

namespace ow {

using PeakLoop = double (*)(int64_t rounds);

// The loop in the instructions that products of that type use. Half types usually widen.
// Products `with_weights`, which are constant, may have faster ones.
PeakLoop peak_loop_for(Target target, DType dtype, bool with_weights = false);

}  // namespace ow
