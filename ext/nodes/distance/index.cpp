#include "nodes/distance/index.h"

#include <cstring>
#include <optional>

#include "nodes/distance/ranking.h"
#include "runtime/shared_buffer.h"

namespace ow {
namespace {

constexpr int64_t kCodedPerTask = 1 << 20;
constexpr int kLongestRest = 15;

}  // namespace

struct PointIndex::Storage {
  std::shared_ptr<const Buffer> rows, codes;
  std::optional<Coder> coder;
  int64_t capacity = 0;
  std::atomic<int64_t> claimed{0};  // rows that some index has, or is writing
};

PointIndex::PointIndex(const Attributes& attributes, DType dtype, int64_t features)
    : settings_(attributes, "knn"),
      target_(attributes.target()),
      points_{nullptr, dtype, 0, features},
      storage_(std::make_shared<Storage>()),
      luck_(std::make_shared<Luck>()) {}

bool PointIndex::uses_codes(const Metric& metric, Points points, int64_t k) {
  return Coder::covers(metric, points.features) && sieve_pays(points.count, points.features, k) &&
         !ranking_pays(k, points.count);
}

PointIndex PointIndex::extended(Points more, const Parallel& parallel, int64_t expected) const {
  PointIndex grown = *this;
  if (more.count == 0) return grown;
  Points& all = grown.points_;
  all.count += more.count;
  grown.luck_ = std::make_shared<Luck>();
  const int64_t rows_per_task =
      divide_up(kCodedPerTask / all.features + 1, Coder::kStep) * Coder::kStep;
  const auto in_parts = [&](Range rows, const auto& action) {
    const int64_t tasks = divide_up(rows.count, rows_per_task);
    parallel.for_each(tasks, tasks > 1 ? parallel.workers() : 1, [&](int64_t task) {
      const int64_t done = task * rows_per_task;
      action(Range{rows.first + done, std::min(rows_per_task, rows.count - done)});
    });
  };
  const auto copy = [&](Points from, int64_t to) {
    in_parts({0, from.count}, [&](Range rows) {
      std::memcpy(const_cast<char*>(all.row(to + rows.first)), from.row(rows.first),
                  rows.count * all.row_bytes());
    });
  };

  int64_t count = points_.count;
  if (all.count > storage_->capacity ||
      !storage_->claimed.compare_exchange_strong(count, all.count)) {
    // The centre is chosen anew too, so it follows points that drift.
    Storage& fresh = *(grown.storage_ = std::make_shared<Storage>());
    fresh.capacity = std::max({all.count, expected, points_.count * 3 / 2});
    fresh.claimed = all.count;
    fresh.rows = std::make_shared<Buffer>(fresh.capacity * all.row_bytes());
    all.data = fresh.rows->data();
    grown.coded_ = 0;
    copy(points_, 0);
  }
  copy(more, points_.count);

  Storage& storage = *grown.storage_;
  if (!uses_codes(settings_.metric, all, 1)) return grown;
  if (!storage.coder) {
    storage.coder.emplace(settings_.metric, target_, all);
    storage.codes = std::make_shared<Buffer>(
        storage.coder->bytes_for(storage.capacity / Coder::kStep * Coder::kStep));
  }
  const int64_t coded = all.count / Coder::kStep * Coder::kStep;
  in_parts({grown.coded_, coded - grown.coded_}, [&](Range rows) {
    storage.coder->encode_points(all.part(rows), static_cast<char*>(storage.codes->data()) +
                                                     storage.coder->bytes_for(rows.first));
  });
  grown.coded_ = coded;
  return grown;
}

void PointIndex::share() {
  for (std::shared_ptr<const Buffer>* held : {&storage_->rows, &storage_->codes}) {
    if (*held) *held = share_equal(std::move(const_cast<Buffer&>(**held)));
  }
  points_.data = storage_->rows->data();
}

size_t PointIndex::bytes() const {
  return points_.count * points_.row_bytes() + (coded_ ? storage_->coder->bytes_for(coded_) : 0);
}

size_t PointIndex::workspace(Points queries, int64_t k, const Parallel& parallel) const {
  return Search{settings_, queries, points_, k, {.in_order = true}}.workspace(parallel);
}

bool PointIndex::search(Points queries, int64_t k, void* values, int64_t* indices,
                        const Parallel& parallel, void* workspace) const {
  Search search{settings_, queries, points_, k, {.in_order = true}};
  const bool worth_trying = coded_ && queries.count && uses_codes(settings_.metric, points_, k);
  if (!worth_trying || luck_->rest > 0) {
    luck_->rest -= worth_trying;
    search.run(values, indices, parallel, workspace);
    return false;
  }
  const CodedPoints coded{*storage_->coder, static_cast<const char*>(storage_->codes->data()),
                          coded_};
  search.coded = &coded;
  const bool paid = search.run(values, indices, parallel, workspace);
  const int failures = paid ? 0 : std::min(luck_->failures + 1, kLongestRest);
  luck_->failures = failures;
  luck_->rest = paid ? 0 : std::min((1 << (failures - 1)) - 1, kLongestRest);
  return paid;
}

}  // namespace ow
