#include "runtime/schedule.h"

#include "runtime/pool.h"

namespace ow {

RowSchedule::Parameters RowSchedule::parameters(const char* family, DType dtype, int64_t threshold,
                                                int64_t block) {
  return {{
      {family, dtype, "parallel_threshold", threshold, 0, INT64_MAX,
       "elements from which threads share the work"},
      {family, dtype, "block_size", block, 64, 1 << 22, "most elements in one task"},
      {family, dtype, "max_workers", 16, 1, kMostThreads, "most threads in one call"},
  }};
}

RowSchedule::RowSchedule(const Attributes& attributes, const Parameters& parameters)
    : threshold_(attributes.tuned(parameters[0])),
      block_(attributes.tuned(parameters[1])),
      max_workers_(attributes.tuned(parameters[2])) {}

RowSchedule::Cut RowSchedule::cut_of(int64_t rows, int64_t width, const Parallel& parallel) const {
  width = std::max<int64_t>(width, 1);
  const int64_t count = rows * width;
  // Two at the threshold, and more only as each gets as much as those two.
  const int64_t worthwhile = threshold_ == 0 ? max_workers_ : 2 * count / threshold_;
  const int workers =
      worthwhile < 2 ? 1 : std::min<int64_t>({worthwhile, max_workers_, parallel.workers()});
  if (workers == 1 && count <= block_) return {rows, 1};
  const int64_t tasks = divide_up(count, block_ * workers) * workers;
  const int64_t step = divide_up(64, width);  // whole cache lines, where rows are short
  return {divide_up(divide_up(rows, tasks), step) * step, workers};
}

}  // namespace ow
