#include "runtime/buffer.h"

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

#include "runtime/errors.h"
#include "runtime/machine.h"
#include "runtime/system.h"

namespace ow {
namespace {

constexpr size_t kMostCached = 256;  // a decoder returns two for each layer

struct Cache {
  std::mutex mutex;
  std::vector<Buffer> buffers;  // oldest first
  size_t bytes = 0;
};

// Never destroyed: arrays may be freed while the process exits.
Cache& cache() {
  static Cache* const instance = [] {
    const auto unlock = [] { cache().mutex.unlock(); };
    auto* created = new Cache;
    created->buffers.reserve(kMostCached + 1);
    system::around_fork([] { cache().mutex.lock(); }, unlock, unlock);
    return created;
  }();
  return *instance;
}

Buffer take(size_t bytes) {
  if (bytes >= kSmallestCached) {
    Cache& c = cache();
    const std::lock_guard lock(c.mutex);
    // Newest first: it is the likeliest to be in the CPU's caches still.
    for (size_t i = c.buffers.size(); i-- > 0;) {
      const size_t held = c.buffers[i].bytes();
      if (held < bytes || held > bytes + bytes / 4) continue;
      Buffer found = std::move(c.buffers[i]);
      c.buffers.erase(c.buffers.begin() + i);
      c.bytes -= held;
      return found;
    }
  }
  return Buffer(bytes);
}

}  // namespace

Buffer::Buffer(size_t bytes, bool lasting) : bytes_(bytes), lasting_(lasting) {
  require_memory(bytes);
  data_ = system::allocate(bytes, lasting);
  if (!data_) throw std::bad_alloc();
}

Buffer::~Buffer() {
  if (data_) system::release(data_, bytes_, lasting_);
}

CachedBuffer::CachedBuffer(size_t bytes) : buffer_(take(bytes)) {}

CachedBuffer::~CachedBuffer() {
  if (buffer_.bytes() < kSmallestCached || buffer_.bytes() > kBufferCacheBytes) return;
  Cache& c = cache();
  const std::lock_guard lock(c.mutex);
  c.bytes += buffer_.bytes();
  c.buffers.push_back(std::move(buffer_));
  while (c.bytes > kBufferCacheBytes || c.buffers.size() > kMostCached) {
    c.bytes -= c.buffers.front().bytes();
    c.buffers.erase(c.buffers.begin());
  }
}

size_t buffer_cache_bytes() {
  const std::lock_guard lock(cache().mutex);
  return cache().bytes;
}

void require_memory(size_t bytes) {
  if (bytes <= memory_limit()) return;
  constexpr double kGiB = 1 << 30;
  char message[160];
  std::snprintf(
      message, sizeof message,
      "the result needs %.1f GiB but this machine has %.1f GiB; split the input into batches",
      bytes / kGiB, memory_limit() / kGiB);
  throw ValueError(message);
}

}  // namespace ow
