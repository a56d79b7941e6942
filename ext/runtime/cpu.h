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
  // Whether prefetches of weights do best when they go to the first-level cache, as on Zen 5.
  // Zen 4's is smaller, and its products of a few rows take up to 40% longer that way.
  bool fetches_near = false;
  // Whether subtractions and conversions run beside multiply-adds at no cost to them, as they do
  // from Zen 3 on. Elsewhere they share pipes or register ports.
  bool has_spare_pipes = false;
  // Whether one core reads and copies memory faster in several streams than in one, as it does by a
  // fifth on Zen 3. Zen 5 copies at half the speed that way.
  bool prefers_streams = false;
  bool renames_x87_with_vectors = false;  // and tells whether they are in use: see x87.h
};

const Cpu& this_cpu();

}  // namespace ow
