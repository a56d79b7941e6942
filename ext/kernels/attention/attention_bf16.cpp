#include "kernels/attention/blocks.h"
#include "kernels/attention/on_matrices.h"
#include "kernels/attention/on_vectors.h"

namespace ow::attention::OW_ISA {

constinit const Method paired_blocks = Blocks<OnVectors<Pairs>>::method();
constinit const Method matrix_blocks = Blocks<OnMatrices>::method();

}  // namespace ow::attention::OW_ISA
