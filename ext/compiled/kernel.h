// All that a user's kernel sees. It defines `void run(const Call&)`, and `void shapes(const Call&)`
// unless its outputs are shaped like its first input. T is the element type, and V its vector.
#pragma once

#include <algorithm>
#include <atomic>
#include <cmath>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

#include "compiled/abi.h"
#include "simd/math.h"

namespace ow::compiled {

using T = OW_ELEMENT;
using V = OW_ISA::Vec<T>;
using Shape = std::vector<int64_t>;

// Ends the call with this message, as a ValueError in Python.
inline void require(bool condition, const char* message) {
  if (!condition) throw std::invalid_argument(message);
}

// Row-major, with no gaps. Its rows run along the last axis.
template <class Element>
struct Array {
  explicit Array(const View& view)
      : data(static_cast<Element*>(view.data)), rank(view.rank), dims_(view.dims) {
    for (int64_t axis = 0; axis < rank; ++axis) (axis + 1 < rank ? rows : width) *= dims_[axis];
    size = rows * width;
  }
  Shape shape() const { return Shape(dims_, dims_ + rank); }
  Element* row(int64_t index) const { return data + index * width; }

  Element* data;
  int64_t rank, size, rows = 1, width = 1;

 private:
  const int64_t* dims_;
};

struct HostFailed {};

class Call {
 public:
  explicit Call(const Host& host) : host_(host) {}

  bool has_input(int index) const {
    return index >= 0 && index < kMostInputs && host_.inputs[index].rank >= 0;
  }
  Array<const T> input(int index) const {
    require(has_input(index), "the kernel reads an input that the node does not have");
    return Array<const T>(host_.inputs[index]);
  }
  Array<T> output(int index) const {
    require(index >= 0 && index < kMostOutputs && host_.outputs[index].rank >= 0,
            "the kernel writes an output that the operator does not have, or does so in shapes()");
    return Array<T>(host_.outputs[index]);
  }
  // Only in shapes().
  void set_shape(int output, const Shape& shape) const {
    check(host_.set_shape(host_.self, output, shape.data(), shape.size()));
  }

  // The node's attributes.
  double number(const char* name) const {
    double value = 0;
    check(host_.number(host_.self, name, &value));
    return value;
  }
  std::string text(const char* name) const {
    const char* value = nullptr;
    check(host_.text(host_.self, name, &value));
    return value;
  }

  // Calls body(row) for each row, on the session's threads. `width` says how much work a row is.
  template <class Body>
  void for_rows(int64_t rows, int64_t width, const Body& body) const {
    struct Job {
      const Body& body;
      std::atomic<bool> failed{false};
      std::exception_ptr error{};
    } job{body};
    const auto task = [](void* context, int64_t first, int64_t end) {
      Job& shared = *static_cast<Job*>(context);
      try {
        for (int64_t row = first; row < end; ++row) shared.body(row);
      } catch (...) {
        if (!shared.failed.exchange(true)) shared.error = std::current_exception();
      }
    };
    check(host_.for_rows(host_.self, rows, width, task, &job));
    if (job.error) std::rethrow_exception(job.error);
  }

 private:
  static void check(bool succeeded) {
    if (!succeeded) throw HostFailed{};
  }

  const Host& host_;
};

// One vector's worth of a row. In the last, the lanes beyond the row load as 0 and are not stored.
template <bool kWhole>
struct Lanes {
  int64_t first;
  int count;

  OW_INLINE V load(const T* row) const {
    return kWhole ? V::load(row + first) : V::load_partial(row + first, count);
  }
  OW_INLINE void store(V value, T* row) const {
    kWhole ? value.store(row + first) : value.store_partial(row + first, count);
  }
};

// Calls body(lanes) along a row. Write its parameter as `auto`.
template <class Body>
OW_INLINE void for_lanes(int64_t width, const Body& body) {
  int64_t first = 0;
  for (; first + V::lanes <= width; first += V::lanes) body(Lanes<true>{first, V::lanes});
  if (first < width) body(Lanes<false>{first, static_cast<int>(width - first)});
}

// A user's own shapes(const Call&) is the better match.
template <class Any>
void shapes(const Any&) {}

template <class Work>
void guarded(const Host& host, const Work& work) {
  try {
    work(Call(host));
  } catch (const HostFailed&) {
  } catch (const std::exception& error) {
    host.fail(host.self, error.what());
  } catch (...) {
    host.fail(host.self, "the kernel threw something other than a std::exception");
  }
}

}  // namespace ow::compiled

using namespace ow::OW_ISA;
using namespace ow::compiled;
