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

std::vector<HeldConstant> hold(Inputs constants) {
  std::vector<HeldConstant> held;
  for (size_t index = 0; index < constants.size(); ++index) {
    const Tensor& given = constants[index];
    if (!given.present()) continue;
    const auto copy = std::make_shared<const Buffer>(given.bytes());
    std::copy_n(given.as<char>(), given.bytes(), static_cast<char*>(copy->data()));
    held.push_back({index, copy, {given.dtype, given.shape, copy->data()}});
  }
  return held;
}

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

Prepared find_prepared(int64_t id, const NodeType& type) {
  const std::lock_guard lock(table->mutex);
  const auto entry = table->entries.find(id);
  if (entry == table->entries.end() || &entry->second.node->type() != &type) {
    throw ValueError(type.name +
                     ": attribute 'prepared' belongs to a Session that is not in this process; "
                     "save models with opwright.optimize");
  }
  return entry->second;
}

}  // namespace ow::ort
