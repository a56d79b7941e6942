// Computes any rectangle of a distance matrix block by block, in one worker's scratch.
// The path and the arithmetic follow from the whole inputs, so no way of cutting it changes a bit.
#pragma once

#include "nodes/distance/distance_node.h"
#include "nodes/distance/expansion.h"
#include "nodes/distance/points.h"
#include "runtime/buffer.h"

namespace ow {

inline constexpr int64_t kLargestDistanceBlock = 256 << 10;  // bytes
inline constexpr int64_t kMostBlockColumns = 2048;
inline constexpr double kMostTaskCycles = 3e7;  // an interrupt waits for the task in hand

// Takes distances that are stored nowhere else, a few rows at a time and in rising column order.
template <class T>
class DistanceReader {
 public:
  virtual void read(Range rows, Range columns, const T* values, int64_t stride) const = 0;
  // From that column on, the row's values from this one up may come as infinity. NaN wants all.
  virtual T unwanted(int64_t /*row*/, int64_t /*column*/) const {
    return std::numeric_limits<T>::quiet_NaN();
  }

 protected:
  ~DistanceReader() = default;
};

struct DistancePlan {
  bool in_order = false;         // sum feature by feature, so that no shape changes a bit either
  const void* panels = nullptr;  // from pack_all; rectangles must then start at a column_step()
};

template <class T>
class DistanceBlocks {
 public:
  DistanceBlocks(const DistanceSettings& settings, Points a, Points b, DistancePlan plan = {});

  // All of B as the packed kernels read it, or nothing where they could not use that.
  static Buffer pack_all(const DistanceSettings& settings, Points b);

  // Takes the expansion from now on, if the sizes and a few of the rows show that to be faster.
  void expand_if_faster() {
    if (expansion_repays(expansion_kind_, isa_, a_.count, b_.count, features_)) try_expansion();
  }
  // The same whatever the sizes. Returns whether it did.
  bool try_expansion();

  // Fills that rectangle of the [M, K] matrix.
  void write(Range rows, Range columns, T* matrix) const;
  // The same values, except that the square root of Finish::root is left to the reader.
  void stream(Range rows, Range columns, const DistanceReader<T>& reader) const {
    compute(rows, columns, nullptr, &reader);
  }

  const Metric& metric() const { return metric_; }
  const DistanceKernels<T>& kernels() const { return kernels_; }
  int64_t rows() const { return a_.count; }
  int64_t columns() const { return b_.count; }

  // For cutting the matrix into tasks.
  int workers(const Parallel& parallel) const;
  int64_t row_step() const {
    if (!packs_) return kernels_.group;
    if (expansion_) return expansion_->row_step();
    return features_ < kShallowFeatures ? kernels_.shallow_tile_rows : kernels_.tile_rows;
  }
  int64_t column_step() const { return packs_ ? kernels_.tile_columns : kernels_.group; }
  int64_t width() const { return width_; }
  // That one rectangle may have.
  int64_t most_written_rows() const;
  int64_t most_streamed_rows() const;
  double cycles_per_distance() const;  // a rough figure

 private:
  struct Scratch;
  // The rows of A or of B in the block in hand.
  struct Side {
    int64_t first;
    Rows<T> staged;
    RowSizes<T> sizes;
  };

  void cut_into_blocks(int64_t depth);
  void compute(Range rows, Range columns, T* matrix, const DistanceReader<T>* reader) const;
  Rows<T> stage(Points input, Range rows, Range features, UnitScale<T>* scales, T* copy) const;
  const T* whole_row(Points input, int64_t row, std::vector<T>& copy) const;
  void expand(const DistanceBlock<T>& block, Range features, const Side& a, const Side& b,
              bool measured, Scratch& scratch) const;
  uintptr_t needed_next(Range strip, int64_t end_of_rows, Range points) const;
  void finish_minkowski(Range rows, Range columns, T* values, int64_t stride) const;

  const DistanceKernels<T>& kernels_;
  const Metric& metric_;
  const DistanceTuning& tuning_;
  Isa isa_;
  ExpansionKind expansion_kind_;
  Points a_;
  Points b_;
  DistancePlan plan_;
  int64_t features_;
  bool packs_;
  std::unique_ptr<Expansion<T>> expansion_;
  int64_t depth_;   // features in a block
  int64_t width_;   // rows of B in a block
  int64_t height_;  // rows of A in a strip
};

}  // namespace ow
