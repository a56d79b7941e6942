#include "runtime/buffer.h"

#include <pthread.h>
#include <sys/mman.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <new>
#include <vector>

#include "runtime/errors.h"
#include "runtime/machine.h"

namespace ow {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSmallestCached = size_t{32} << 10;  // malloc recycles smaller blocks itself
constexpr size_t kMostCached = 32;

constexpr size_t round_up(size_t value, size_t step) { return (value + step - 1) / step * step; }

// Mapped rather than taken from the heap, so that freeing really returns the memory.
void* map_huge(size_t bytes) {
  const size_t length = round_up(bytes, kHugePage);
  void* mapping =
      mmap(nullptr, length + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const uintptr_t address = reinterpret_cast<uintptr_t>(mapping);
  const size_t lead = round_up(address, kHugePage) - address;
  char* start = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(start + length, kHugePage - lead);
#ifdef MADV_HUGEPAGE
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);  // the tail stays on small pages
#endif
  return start;
}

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
    pthread_atfork([] { cache().mutex.lock(); }, unlock, unlock);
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

Buffer::Buffer(size_t bytes) : bytes_(bytes) {
  require_memory(bytes);
  data_ = bytes >= kHugePage ? map_huge(bytes)
                             : std::aligned_alloc(kAlignment, round_up(bytes + 1, kAlignment));
  if (!data_) throw std::bad_alloc();
}

Buffer::~Buffer() {
  if (bytes_ >= kHugePage) {
    munmap(data_, round_up(bytes_, kHugePage));
  } else {
    std::free(data_);
  }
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
