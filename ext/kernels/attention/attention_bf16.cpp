#include "kernels/attention/blocks.h"

namespace ow::attention::OW_ISA {

constinit const Method paired_blocks = Blocks<Pairs>::method();

}  // namespace ow::attention::OW_ISA
