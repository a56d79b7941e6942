// What the tests of CDist and NearestNeighbors share.
#pragma once

#include <array>
#include <cmath>
#include <cstring>
#include <random>
#include <string>
#include <vector>

#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/pool.h"
#include "tests/support.h"

namespace ow::test {

template <class T>
inline constexpr DType kType = sizeof(T) == 4 ? DType::f32 : DType::f64;

struct MetricCase {
  std::string name;
  double p = 2;
};

inline const MetricCase kMetrics[] = {
    {"sqeuclidean"},  {"euclidean"},      {"cityblock"},      {"cosine"},
    {"minkowski", 3}, {"minkowski", 1.5}, {"minkowski", 0.7}, {"minkowski", INFINITY},
};

struct Size {
  int64_t m, k, n;
};

template <class T>
struct Points : GuardedTensor {
  // Uniform within `spread` of `centre`.
  Points(int64_t rows, int64_t features, double centre = 0, double spread = 1)
      : GuardedTensor(kType<T>, {rows, features}) {
    static std::mt19937 random(1);
    for (T& x : values()) x = static_cast<T>(centre + spread * (random() * 0x1p-31 - 1));
  }
  std::span<T> values() const { return {as<T>(), static_cast<size_t>(shape.elements())}; }
  T* operator[](int64_t row) const { return as<T>() + row * shape[1]; }
};

inline Attributes attributes_of(Isa isa, const MetricCase& metric) {
  return {{"isa", name_of(isa)}, {"metric", metric.name}, {"p", metric.p}};
}

template <class T>
Attributes tuned(Attributes attributes, const char* family, const char* name, int64_t value) {
  attributes.set(std::string(family) + "." + short_name(kType<T>) + "." + name, value);
  return attributes;
}

// Runs a node into the given outputs, which must have the shapes that it infers.
inline void run_node(const char* name, const Attributes& attributes, const Tensor& a,
                     const Tensor& b, std::vector<Tensor> outputs, const Parallel& parallel) {
  const CheckedNode node(node_type(name), attributes);
  const std::array inputs{a, b};
  std::vector<Tensor> inferred(outputs.size());
  node.infer(inputs, inferred);
  for (size_t i = 0; i < outputs.size(); ++i) {
    OW_CHECK(inferred[i].shape == outputs[i].shape && inferred[i].dtype == outputs[i].dtype,
             "%s infers %s", name, inferred[i].shape.text().c_str());
    std::memset(outputs[i].data, 0xfe, outputs[i].bytes());  // negative: no distance and no index
  }
  node.run(inputs, outputs, parallel);
}

template <class T>
struct Matrix : GuardedTensor {
  Matrix(const Attributes& attributes, const Tensor& a, const Tensor& b,
         const Parallel& parallel = PoolParallel(1))
      : GuardedTensor(kType<T>, {a.shape[0], b.shape[0]}) {
    run_node("CDist", attributes, a, b, {*this}, parallel);
  }
  const T* operator[](int64_t row) const { return as<T>() + row * shape[1]; }
};

// The node must refuse these shapes or attributes, with a message that holds `words`.
inline void check_refused(const char* name, const Attributes& attributes, const Shape& a,
                          const Shape& b, const char* words) {
  std::string message = "accepted";
  try {
    const CheckedNode node(node_type(name), attributes);
    std::vector<Tensor> outputs(node.output_count());
    node.infer(std::array{Tensor{DType::f32, a}, Tensor{DType::f32, b}}, outputs);
  } catch (const std::invalid_argument& error) {
    message = error.what();
  }
  OW_CHECK(message.find(words) != std::string::npos, "'%s' lacks '%s'", message.c_str(), words);
}

inline std::string describe(Isa isa, const MetricCase& metric, const Tensor& a, const Tensor& b) {
  return std::string(name_of(isa)) + " " + short_name(a.dtype) + " " + metric.name +
         " p=" + std::to_string(metric.p) + " " + a.shape.text() + " " + b.shape.text();
}

// The usable ISAs that have distance kernels of their own.
}  // namespace ow::test
