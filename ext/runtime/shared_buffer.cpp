#include "runtime/shared_buffer.h"

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <mutex>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/system.h"

namespace ow {
namespace {

constexpr size_t kSamples = 16, kSampleBytes = 256;

struct Table {
  std::mutex mutex;
  std::unordered_multimap<size_t, std::weak_ptr<const Buffer>> buffers;  // by fingerprint
  size_t next_sweep = 0;
};

// Never destroyed: nodes may be made while the process exits.
Table* const table = [] {
  const auto unlock = [] { table->mutex.unlock(); };
  system::around_fork([] { table->mutex.lock(); }, unlock, unlock);
  return new Table;
}();

constexpr uintptr_t kPage = 4096;

// Holds that address while a shared buffer starts there, unless another has taken the slot.
std::atomic<uintptr_t>& slot_of(uintptr_t start) {
  static std::atomic<uintptr_t> slots[2039];  // a prime, since weights lie at even distances
  return slots[start / kPage % std::size(slots)];
}

std::atomic<size_t> listed_bytes{0};

struct Listed {
  explicit Listed(Buffer given) : buffer(std::move(given)) {
    slot_of(start()) = start();
    listed_bytes += buffer.bytes();
  }
  ~Listed() {
    listed_bytes -= buffer.bytes();
    uintptr_t own = start();
    slot_of(own).compare_exchange_strong(own, 0);
  }
  uintptr_t start() const { return reinterpret_cast<uintptr_t>(buffer.data()); }

  const Buffer buffer;
};

// Only narrows the search, so it need not read everything.
size_t fingerprint(const Buffer& buffer) {
  const std::string_view bytes(static_cast<const char*>(buffer.data()), buffer.bytes());
  size_t hash = bytes.size();
  for (size_t i = 0; i < kSamples; ++i) {
    hash = 31 * hash +
           std::hash<std::string_view>()(bytes.substr(bytes.size() / kSamples * i, kSampleBytes));
  }
  return hash;
}

std::vector<std::shared_ptr<const Buffer>> candidates(size_t key) {
  const std::lock_guard lock(table->mutex);
  std::vector<std::shared_ptr<const Buffer>> found;
  for (auto [entry, end] = table->buffers.equal_range(key); entry != end; ++entry) {
    if (auto held = entry->second.lock()) found.push_back(std::move(held));
  }
  return found;
}

}  // namespace

std::shared_ptr<const Buffer> share_equal(Buffer buffer) {
  const size_t key = fingerprint(buffer);
  for (const auto& held : candidates(key)) {
    if (held->bytes() == buffer.bytes() &&
        std::memcmp(held->data(), buffer.data(), buffer.bytes()) == 0) {
      return held;
    }
  }
  const auto listed = std::make_shared<Listed>(std::move(buffer));
  std::shared_ptr<const Buffer> shared(listed, &listed->buffer);
  const std::lock_guard lock(table->mutex);
  if (table->buffers.size() >= table->next_sweep) {
    std::erase_if(table->buffers, [](const auto& entry) { return entry.second.expired(); });
    table->next_sweep = 2 * table->buffers.size() + 16;
  }
  table->buffers.emplace(key, shared);
  return shared;
}

bool is_followed(const Buffer& buffer) {
  const uintptr_t end = reinterpret_cast<uintptr_t>(buffer.data()) + buffer.bytes();
  const uintptr_t next = (end + kPage - 1) / kPage * kPage;
  return slot_of(next) == next;
}

size_t shared_bytes() { return listed_bytes.load(std::memory_order_relaxed); }

}  // namespace ow
