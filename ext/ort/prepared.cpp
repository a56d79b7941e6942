#include "ort/prepared.h"

#include <map>
#include <mutex>
#include <random>

#include "runtime/errors.h"
#include "runtime/system.h"

namespace ow::ort {
namespace {

struct Table {
  std::mutex mutex;
  std::map<int64_t, Prepared> entries;
};

// Never destroyed: handles may be dropped while the process exits.
Table* const table = [] {
  const auto unlock = [] { table->mutex.unlock(); };
  system::around_fork([] { table->mutex.lock(); }, unlock, unlock);
  return new Table;
}();

}  // namespace

PreparedHandle::PreparedHandle(Prepared prepared) {
  // Random, so that an id in a model from anywhere else finds nothing.
  std::random_device entropy;
  std::uniform_int_distribution<int64_t> any_id(int64_t{1} << 32);
  const std::lock_guard lock(table->mutex);
  do {
    id_ = any_id(entropy);
  } while (!table->entries.try_emplace(id_, std::move(prepared)).second);
}

PreparedHandle::~PreparedHandle() {
  const std::lock_guard lock(table->mutex);
  table->entries.erase(id_);
}

Prepared PreparedHandle::prepared() const {
  const std::lock_guard lock(table->mutex);
  return table->entries.at(id_);
}

Prepared find_prepared(int64_t id, const NodeType* type) {
  const auto type_of = [](const Prepared& p) { return p.node ? &p.node->type() : nullptr; };
  const std::lock_guard lock(table->mutex);
  const auto entry = table->entries.find(id);
  if (entry == table->entries.end() || type_of(entry->second) != type) {
    throw ValueError((type ? type->name : "a bundle") +
                     ": attribute 'prepared' belongs to a Session that is not in this process; "
                     "save models with opwright.optimize");
  }
  return entry->second;
}

}  // namespace ow::ort
