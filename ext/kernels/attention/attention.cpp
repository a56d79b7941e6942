#include "kernels/attention/blocks.h"
#include "kernels/attention/on_vectors.h"
#include "kernels/attention/rows.h"

namespace ow::attention::OW_ISA {

constinit const AttentionKernels attention_kernels{Blocks<OnVectors<Singles>>::method(), kRows,
                                                   kLanes < 8 ? 2 : 6};

}  // namespace ow::attention::OW_ISA
