#include "nodes/gemm/tasks.h"

#include <algorithm>

#include "runtime/pool.h"

namespace ow::gemm {
namespace {

Product item_of(Product product, const Batch& batch, int64_t index) {
  Epilogue& epilogue = product.epilogue;
  const auto advance = [](const void*& data, int64_t elements, DType dtype) {
    if (data) data = static_cast<const char*>(data) + elements * size_of(dtype);
  };
  skip_results(epilogue, index * product.rows * product.columns);
  int64_t a = 0, b = 0, c = 0;
  for (size_t axis = batch.shape.rank(); index > 0; index /= batch.shape[axis]) {
    const int64_t at = index % batch.shape[--axis];
    a += at * batch.a[axis];
    b += at * batch.b[axis];
    c += at * batch.c[axis];
  }
  advance(product.a.data, a, product.a.dtype);
  advance(product.b.data, b, product.b.dtype);
  advance(epilogue.c, c, epilogue.dtype);
  return product;
}

// Multiply-adds that take as long: a lone row waits for B, and each result must be written.
double effort(double rows, double columns, double depth) {
  return std::max(rows, 4.0) * std::max(columns, 16.0) * (depth + 16);
}

// Cold weights take as long to read as a few rows take to multiply.
int64_t rows_in_effect(const Product& product) {
  constexpr int64_t kRowsPerRead = 8;
  return are_cold(product.panels) ? std::max(product.rows, kRowsPerRead) : product.rows;
}

// Two at the threshold, and more only as each gets as much as those two.
int workers_for(const Product& product, int64_t items, const Tuning& tuning,
                const Parallel& parallel) {
  const double work =
      static_cast<double>(items * rows_in_effect(product) * product.columns) * product.depth;
  if (work < tuning.parallel_threshold) return 1;
  const int most = std::min<int>(tuning.max_workers, parallel.workers());
  return tuning.parallel_threshold == 0
             ? most
             : std::min<double>(most, 2 * work / tuning.parallel_threshold);
}

struct Grid {
  int64_t batch_parts = 1;
  int64_t row_parts = 1;
  int64_t column_parts = 1;

  int64_t tasks() const { return batch_parts * row_parts * column_parts; }
};

// Known without the divisions of cut(), which show in a small product's time.
bool is_one_task(const Blocks& blocks, const Product& product, int64_t block_size) {
  return effort(product.rows, product.columns, product.depth) < block_size &&
         product.rows <= blocks.most_rows() && product.columns <= blocks.most_columns(product.rows);
}

Grid cut(const Blocks& blocks, const Product& product, int64_t items, int64_t block_size,
         int workers) {
  const int64_t tiles = divide_up(product.rows, blocks.row_step());
  const int64_t strips = divide_up(product.columns, blocks.column_step());
  const auto parts_within_block = [&](double work, int64_t most) {
    return static_cast<int64_t>(std::min<double>(most, work / block_size + 1));
  };
  const auto rows_of = [&](int64_t parts) {
    return std::min(product.rows, divide_up(tiles, parts) * blocks.row_step());
  };

  Grid grid;
  grid.row_parts = std::max(
      divide_up(product.rows, blocks.most_rows()),
      parts_within_block(
          effort(product.rows, std::min(product.columns, blocks.column_step()), product.depth),
          tiles));
  const int64_t rows = rows_of(grid.row_parts);
  const double work = effort(rows, product.columns, product.depth);
  grid.column_parts = std::max(divide_up(product.columns, blocks.most_columns(rows)),
                               parts_within_block(work, strips));
  grid.batch_parts = parts_within_block(work * items, items);
  if (workers == 1) return grid;

  // Few tasks must come in whole rounds, and several rounds let a fast core relieve a slow one.
  // Each further part of the rows reads B again, and each of the columns packs A again, so the
  // longer side is cut.
  constexpr double kRoundEffort = 1 << 22;
  const double per_worker = effort(product.rows, product.columns, product.depth) * items / workers;
  const int rounds = std::clamp(per_worker / kRoundEffort, 1.0, 4.0);
  grid.batch_parts = std::min(items, std::max<int64_t>(grid.batch_parts, 4 * workers));
  while (grid.tasks() < rounds * workers ||
         (grid.tasks() < 8 * workers && grid.tasks() % workers != 0)) {
    const bool can_cut_rows = grid.row_parts < tiles, can_cut_columns = grid.column_parts < strips;
    if (!can_cut_rows && !can_cut_columns) break;
    const bool taller = 4 * product.rows / grid.row_parts > product.columns / grid.column_parts &&
                        product.rows / grid.row_parts >= 64;
    ++(can_cut_rows && (taller || !can_cut_columns) ? grid.row_parts : grid.column_parts);
  }
  return grid;
}

}  // namespace

std::array<TuningParameter, 3> tuning_of(DType dtype) {
  return {{
      {"gemm", dtype, "parallel_threshold", dtype == DType::i8 ? 1 << 20 : 1 << 19, 0, INT64_MAX,
       "multiply-adds (M*N*K) from which threads share the work; among 8 MiB of packed "
       "weights, M counts as at least 8"},
      {"gemm", dtype, "block_size", 1 << 28, 1 << 10, int64_t{1} << 32,
       "about the most multiply-adds in one task"},
      {"gemm", dtype, "max_workers", 64, 1, kMostThreads, "most threads in one call"},
  }};
}

Tuning tuned(const Attributes& attributes, DType dtype) {
  const auto [threshold, block, workers] = tuning_of(dtype);
  return {attributes.tuned(threshold), attributes.tuned(block), attributes.tuned(workers)};
}

bool packs_rows_once(const GemmKernels& kernels, const Method& method, const Product& product,
                     const Tuning& tuning, const Parallel& parallel) {
  const Blocks blocks(kernels, method, product);
  const int workers = workers_for(product, 1, tuning, parallel);
  return blocks.has_one_pass() &&
         cut(blocks, product, 1, tuning.block_size, workers).column_parts == 1;
}

void multiply(const GemmKernels& kernels, const Method& method, const Product& product,
              const Batch& batch, const Tuning& tuning, const Parallel& parallel) {
  const Blocks blocks(kernels, method, product);
  const int64_t items = batch.shape.elements();
  const int workers = workers_for(product, items, tuning, parallel);
  if (workers == 1 && items == 1 && is_one_task(blocks, product, tuning.block_size)) {
    return parallel.for_each(1, 1, [&](int64_t) {
      blocks.compute(product, {0, product.rows}, {0, product.columns},
                     static_cast<char*>(worker_scratch()));
    });
  }
  const Grid grid = cut(blocks, product, items, tuning.block_size, workers);
  parallel.for_each(grid.tasks(), workers, [&](int64_t task) {
    const Range rows =
        share(product.rows, blocks.row_step(), grid.row_parts, task % grid.row_parts);
    task /= grid.row_parts;
    const Range columns =
        share(product.columns, blocks.column_step(), grid.column_parts, task % grid.column_parts);
    char* const scratch = static_cast<char*>(worker_scratch());
    if (items == 1) return blocks.compute(product, rows, columns, scratch);
    const Range range = share(items, 1, grid.batch_parts, task / grid.column_parts);
    for (int64_t item = range.first; item < range.end(); ++item) {
      blocks.compute(item_of(product, batch, item), rows, columns, scratch);
    }
  });
}

}  // namespace ow::gemm
