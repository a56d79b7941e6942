// Holds equal constants once, whichever nodes, sessions or fronts packed them.
#pragma once

#include <memory>

#include "runtime/buffer.h"

namespace ow {

// A living buffer with the same bytes if there is one, and otherwise this one.
// Every byte must have been written.
std::shared_ptr<const Buffer> share_equal(Buffer buffer);

}  // namespace ow
