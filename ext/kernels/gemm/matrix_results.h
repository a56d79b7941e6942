// Takes a panel's sums from the matrix unit through the epilogue, a few rows at a time, while the
// unit works on the next panel.
#pragma once

#include "kernels/gemm/epilogue.h"

namespace ow::gemm::OW_ISA {

template <class Form>
class Results {
 public:
  // Room for that panel's sums, once those of the last one are written.
  OW_INLINE float* room_for(const Tile& tile, int rows, int64_t panel) {
    write(rows_);
    if (panel == 0) tile_ = tile, rows_ = rows, write_ = writer(finishing());
    panel_ = panel, row_ = 0;
    const bool last = (panel + 1) * kPanelColumns >= tile.columns;
    const auto to_next = [&](const Walk& walk) {
      return last ? rows * walk.step - panel * walk.panel_bytes : walk.panel_bytes;
    };
    next_results_ = to_next(tile.results), next_residual_ = to_next(tile.residual);
    return sums_;
  }

  OW_INLINE void write(int rows) {
    if (row_ < rows_) write_(*this, at_most(row_ + rows, rows_));
  }

  void finish() {
    write(rows_);
    if (Extremes* extremes = watched()) seen_.merge_into(*extremes);
    if (Form::kScale != 1 && is_nan(spoilt_).any())
      __atomic_store_n(tile_.matrix->overflowed, true, __ATOMIC_RELAXED);
  }

 private:
  using Writer = void (*)(Results&, int end);

  static Writer writer(const Epilogue* epilogue) {
    if (!epilogue) return write_rows<float, Activation::none>;
    const int activation = static_cast<int>(epilogue->activation);
    if constexpr (Form::kNarrows) {
      if (epilogue->result == DType::bf16) return kWriters<BFloat16>[activation];
    }
    return kWriters<float>[activation];
  }

  OW_INLINE const Epilogue* finishing() const { return tile_.matrix->finishing; }
  OW_INLINE Extremes* watched() const {
    return Form::kCodes && finishing() ? finishing()->integers.extremes : nullptr;
  }

  // Two rows at a time. An odd one is its own partner.
  template <class Result, Activation kActivation>
  static void write_rows(Results& self, int end) {
    using T = float;
    constexpr int N = 4;
    const Tile& tile = self.tile_;
    const int64_t column = self.panel_ * kPanelColumns;
    const Epilogue* const finishing = self.finishing();
    const float slope = finishing ? finishing->slope : 0;
    int first = self.row_;
    for (; first < end; first += 2) {
      const int64_t second = at_most(first + 1, self.rows_ - 1);
      const auto row = [&](int i) OW_INLINE_LAMBDA { return i < 2 ? first : second; };
      const auto at = [&](int i) OW_INLINE_LAMBDA { return column + i % 2 * kLanes; };
      auto z = OW_EACH(Words::load(self.sums_ + row(i) * kPanelColumns + i % 2 * kLanes));
      if constexpr (Form::kScale != 1) {
        z = OW_EACH(z[i] * Words::broadcast(1 / (Form::kScale * Form::kScale)));
        self.spoilt_ = mul_add(z[0] + z[1] + (z[2] + z[3]), Words::zero(), self.spoilt_);
      }
      if (const float* earlier = tile.earlier)
        z = OW_EACH(Form::add(z[i], Words::load(earlier + row(i) * tile.earlier_stride + at(i))));
      if (const RowFacts* facts = tile.rows; Form::kCodes && facts) {
        z = OW_EACH(less_zero(z[i], facts[row(i)].zero, tile.column_sums + at(i)));
        if (tile.scales) z = OW_EACH(scaled_sums(z[i], facts[row(i)].scale, tile.scales + at(i)));
      }
      if (tile.bias) z = OW_EACH(z[i] + Words::load(tile.bias + at(i)));
      z = activated<kActivation>(z, slope);
      if (tile.adds_residual) {
        z = OW_EACH(combined(z[i], Words::load(row_of<float>(tile.residual, row(i)) + at(i)),
                             finishing->gated));
        for (int i = 0; i < N; ++i)
          read_far_ahead(row_of<float>(tile.residual, row(i)) + at(i), self.next_residual_);
      }
      if (self.watched()) {
        OW_UNROLLED
        for (int i = 0; i < N; ++i) self.seen_.meet(z[i], i % 2);
      }
      OW_UNROLLED
      for (int i = 0; i < N; i += 2) {
        Result* to = finishing ? row_of<Result>(tile.results, row(i))
                               : reinterpret_cast<Result*>(tile.out + row(i) * tile.out_stride);
        store_two(to += column, z[i], z[i + 1]);
        if (!finishing) continue;
        read_far_ahead(to, self.next_results_);
        if (sizeof(Result) == 4) read_far_ahead(to + kLanes, self.next_results_);
      }
    }
    self.row_ = first;
  }

  template <class Stored>
  OW_INLINE static Stored* row_of(const Walk& walk, int64_t row) {
    return reinterpret_cast<Stored*>(const_cast<char*>(walk.first) + row * walk.step);
  }

  template <class Result>
  OW_INLINE static void store_two(Result* to, Words left, Words right) {
    if constexpr (Half<Result>) {
      narrowed_side_by_side(left, right).store(reinterpret_cast<float*>(to));
    } else {
      left.store(to), right.store(to + kLanes);
    }
  }

  template <class Result>
  static constexpr Writer kWriters[kActivations] = {
      write_rows<Result, Activation::none>, write_rows<Result, Activation::gelu>,
      write_rows<Result, Activation::relu>, write_rows<Result, Activation::gelu_tanh>,
      write_rows<Result, Activation::silu>};

  alignas(64) float sums_[kMostTileRows * kPanelColumns];
  ExtremesOf seen_;
  Words spoilt_ = Words::zero();  // NaN once a sum is not finite
  Tile tile_;
  int rows_ = 0, row_ = 0;  // the next to write
  int64_t panel_;
  int64_t next_results_, next_residual_;  // bytes from this panel's to those after them
  Writer write_;
};

}  // namespace ow::gemm::OW_ISA
