#include "kernels/gemm/integers.h"

namespace ow::gemm::OW_ISA {

constinit const Method integers = integer_method<Codes>({Feature::OW_ISA});

}  // namespace ow::gemm::OW_ISA
