#pragma once

namespace ow {

// The time of a loop that fills the core's front end, over that of one that only waits for its own
// results. The clock's speed cancels out, and another thread on the core raises it by a third or
// more. Its level when alone depends on the CPU. It takes some tens of microseconds.
double contention();

}  // namespace ow
