#include "runtime/contention.h"

#include <algorithm>
#include <chrono>
#include <cstdint>

namespace ow {
namespace {

// The least of a few tries, since an interrupt lengthens one.
template <class Round>
double least_time(const Round& round) {
  using Clock = std::chrono::steady_clock;
  Clock::duration least = Clock::duration::max();
  for (int tries = 0; tries < 3; ++tries) {
    const Clock::time_point start = Clock::now();
    for (int i = 0; i < 1000; ++i) round();
    least = std::min(least, Clock::now() - start);
  }
  return std::max<double>(least.count(), 1);
}

}  // namespace

double contention() {
  uint64_t value = 1;
  const double wide = least_time([] { asm volatile(".rept 126\nnop\n.endr"); });
  return wide / least_time([&] {
           for (int i = 0; i < 6; ++i) asm volatile("" : "+r"(value *= value));
         });
}

}  // namespace ow
