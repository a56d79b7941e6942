#include "ort/prepared.h"

#include <pthread.h>

#include <map>
#include <mutex>

#include "runtime/errors.h"

namespace ow::ort {
namespace {

struct Table {
  std::mutex mutex;
  std::map<int64_t, Prepared> entries;
  int64_t last_id = 0;
};

// Never destroyed: handles may be dropped while the process exits.
Table* const table = [] {
  const auto unlock = [] { table->mutex.unlock(); };
  pthread_atfork([] { table->mutex.lock(); }, unlock, unlock);
  return new Table;
}();

}  // namespace

PreparedHandle::PreparedHandle(Prepared prepared) {
  const std::lock_guard lock(table->mutex);
  id_ = ++table->last_id;
  table->entries.emplace(id_, std::move(prepared));
}

PreparedHandle::~PreparedHandle() {
  const std::lock_guard lock(table->mutex);
  table->entries.erase(id_);
}

Prepared find_prepared(int64_t id, const NodeType& type) {
  const std::lock_guard lock(table->mutex);
  const auto entry = table->entries.find(id);
  if (entry == table->entries.end() || &entry->second.node->type() != &type) {
    throw ValueError(std::string(type.name) +
                     ": attribute 'prepared' belongs to a Session that is not in this process; "
                     "save models with opwright.optimize");
  }
  return entry->second;
}

}  // namespace ow::ort
