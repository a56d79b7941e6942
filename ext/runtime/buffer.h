// Aligned memory, and a capped cache that spares large outputs the cost of fresh pages.
#pragma once

#include <cstddef>
#include <utility>

namespace ow {

// Uninitialised, 64-byte aligned, and on huge pages where it is large and the system has them.
class Buffer {
 public:
  Buffer() = default;
  // Throws ValueError above the machine's memory. Packed weights are `lasting`.
  explicit Buffer(size_t bytes, bool lasting = false);
  Buffer(Buffer&& other) noexcept { *this = std::move(other); }
  Buffer& operator=(Buffer&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(bytes_, other.bytes_);
    std::swap(lasting_, other.lasting_);
    return *this;
  }
  ~Buffer();

  void* data() const { return data_; }
  size_t bytes() const { return bytes_; }

 private:
  void* data_ = nullptr;
  size_t bytes_ = 0;
  bool lasting_ = false;
};

inline constexpr size_t kSmallestCached = size_t{32}
                                          << 10;  // malloc recycles smaller blocks itself
inline constexpr size_t kBufferCacheBytes = size_t{256} << 20;

// A Buffer that comes from the cache where one fits, and goes back to it.
class CachedBuffer {
 public:
  CachedBuffer() = default;
  explicit CachedBuffer(size_t bytes);
  CachedBuffer(CachedBuffer&&) = default;
  CachedBuffer& operator=(CachedBuffer&&) = default;
  ~CachedBuffer();

  void* data() const { return buffer_.data(); }

 private:
  Buffer buffer_;
};

size_t buffer_cache_bytes();

// Throws ValueError, with both figures, where this machine could never hold that much.
void require_memory(size_t bytes);

}  // namespace ow
