// Asks the processor and the operating system what they can run.
#pragma once

#include "runtime/isa.h"

namespace ow {

struct Cpu {
  std::vector<Isa> isas{Isa::scalar};
  Features features;
  // Whether software prefetches slow down one long stream from memory, as they do by a quarter on
  // Zen 4.
  bool streams_unaided = false;
};

const Cpu& this_cpu();

}  // namespace ow
