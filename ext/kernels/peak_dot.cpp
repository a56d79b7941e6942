#include "kernels/peak.h"
#include "kernels/peak_loop.h"

namespace ow::OW_ISA {

double multiply_add_codes(int64_t rounds) { return peak_of_codes(rounds); }

}  // namespace ow::OW_ISA
