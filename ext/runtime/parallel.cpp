#include "runtime/parallel.h"

#include "runtime/buffer.h"

namespace ow {

void* worker_scratch() {
  thread_local const Buffer scratch(kScratchBytes);
  return scratch.data();
}

}  // namespace ow
