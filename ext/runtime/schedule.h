// Cuts work that goes row by row into tasks. Element-wise work has rows of width 1.
#pragma once

#include <array>

#include "runtime/attributes.h"
#include "runtime/parallel.h"
#include "runtime/range.h"

namespace ow {

class RowSchedule {
 public:
  using Parameters = std::array<TuningParameter, 3>;

  // Both sizes are in elements. A block should take some tens of microseconds.
  static Parameters parameters(const char* family, DType dtype, int64_t threshold, int64_t block);

  RowSchedule() = default;
  RowSchedule(const Attributes& attributes, const Parameters& parameters);

  // Calls body(Range) on runs of rows that cover [0, rows).
  template <class Body>
  void run(int64_t rows, int64_t width, const Parallel& parallel, const Body& body) const {
    if (rows == 0) return;
    const Cut cut = cut_of(rows, width, parallel);
    if (cut.rows >= rows) return body(Range{0, rows});
    parallel.for_each(divide_up(rows, cut.rows), cut.workers, [&](int64_t task) {
      body(Range{task * cut.rows, std::min(cut.rows, rows - task * cut.rows)});
    });
  }

 private:
  struct Cut {
    int64_t rows;  // of one task
    int workers;
  };
  Cut cut_of(int64_t rows, int64_t width, const Parallel& parallel) const;

  int64_t threshold_ = 0;
  int64_t block_ = 0;
  int64_t max_workers_ = 0;
};

}  // namespace ow
