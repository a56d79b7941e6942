// Holds equal constants once, whichever nodes, sessions or fronts packed them.
#pragma once

#include <memory>

#include "runtime/buffer.h"

namespace ow {

// A living buffer with the same bytes if there is one, and otherwise this one.
// Every byte must have been written.
std::shared_ptr<const Buffer> share_equal(Buffer buffer);

// Whether a living shared buffer starts on the page after this one, as a model's next weights do.
// It is a hint for prefetching, and may miss one.
bool is_followed(const Buffer& buffer);

// Of all the living shared buffers.
size_t shared_bytes();

}  // namespace ow
