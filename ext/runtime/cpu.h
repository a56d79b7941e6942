// Asks the processor and the operating system what they can run.
#pragma once

#include "runtime/isa.h"

namespace ow {

struct Cpu {
  std::vector<Isa> isas{Isa::scalar};
  Features features;
};

Cpu detect_cpu();

}  // namespace ow
