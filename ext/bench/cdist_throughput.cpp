// Times whole CDist and NearestNeighbors calls, with their checks, dispatch and packing, and
// states each as a share of the multiply-add peak: one multiply-add per (m, k, n).

#include <chrono>
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "runtime/buffer.h"
#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/peak.h"
#include "runtime/pool.h"

namespace ow {
namespace {

constexpr const char* kUsage =
    "usage: cdist_throughput [M,K,N[,k] ...] [NAME=VALUE ...]\n"
    "  M,K,N times CDist and M,K,N,k NearestNeighbors; the default is a built-in list.\n"
    "  NAME is threads, dtype (f32, f64), seconds (per case), isa, metric, p,\n"
    "  or a tuning parameter such as cdist.f32.block_size.\n";

struct Case {
  long long m, k, n, neighbors = 0;
};

// clang-format off
const std::vector<Case> kCases = {
    // tiny, and skinny on either side
    {4, 3, 2}, {4, 5, 4097}, {1, 100000, 3}, {1, 100000, 64}, {100000, 1, 64}, {100000, 8, 2},
    // across the boundary between the direct and the packed path
    {2, 4096, 64}, {4, 4096, 64}, {6, 4096, 64}, {8, 4096, 64}, {16, 4096, 64},
    {4096, 2, 64}, {4096, 4, 64}, {4096, 6, 64}, {4096, 8, 64}, {4096, 16, 64},
    // whole tiles, then a row, a column and a feature over
    {252, 128, 64}, {253, 128, 64}, {252, 129, 64}, {252, 128, 65}, {256, 128, 64}, {255, 127, 65},
    // few features to many
    {1024, 1024, 3}, {1024, 1024, 16}, {256, 256, 64}, {512, 512, 128}, {511, 513, 129},
    {256, 4096, 384}, {512, 1024, 768},
    // neighbours
    {450, 1347, 64, 5}, {1000, 10000, 2, 5}, {1, 100000, 128, 10}, {1000, 100000, 128, 10},
};
// clang-format on

struct Options {
  std::vector<Case> cases;
  std::vector<DType> dtypes{DType::f32, DType::f64};
  std::vector<std::string> metrics{"sqeuclidean", "euclidean"};
  Attributes attributes;
  int threads = 1;
  double seconds = 0.1;
};

bool is_tuning_key(const std::string& name) {
  for (const NodeType* type : node_types()) {
    for (const TuningParameter& parameter : type->tuning) {
      if (parameter.key() == name) return true;
    }
  }
  return false;
}

Options parse(const std::vector<std::string>& arguments) {
  Options options;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    const std::string name = argument.substr(0, equals), value = argument.substr(equals + 1);
    if (equals == std::string::npos) {
      Case c{};
      const int fields =
          std::sscanf(name.c_str(), "%lld,%lld,%lld,%lld", &c.m, &c.k, &c.n, &c.neighbors);
      if (fields < 3 || std::min({c.m, c.k, c.n}) < 1)
        throw ValueError("'" + argument + "' is no shape");
      options.cases.push_back(c);
    } else if (name == "threads") {
      options.threads = std::max(1, std::stoi(value));
    } else if (name == "dtype" && (value == "f32" || value == "f64")) {
      options.dtypes = {value == "f32" ? DType::f32 : DType::f64};
    } else if (name == "seconds") {
      options.seconds = std::stod(value);
    } else if (name == "metric") {
      options.metrics = {value};
    } else if (name == "isa") {
      options.attributes.set(name, value);
    } else if (name == "p") {
      options.attributes.set(name, std::stod(value));
    } else if (is_tuning_key(name)) {
      options.attributes.set(name, int64_t{std::stoll(value)});
    } else {
      throw ValueError("'" + argument + "' is no option");
    }
  }
  if (options.cases.empty()) options.cases = kCases;
  return options;
}

template <class Action>
double seconds_for(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median(std::vector<double> samples) {
  std::sort(samples.begin(), samples.end());
  return samples[samples.size() / 2];
}

template <class T>
Buffer random_values(int64_t count) {
  static std::minstd_rand random(1);
  Buffer buffer(count * sizeof(T));
  std::generate_n(static_cast<T*>(buffer.data()), count, [] { return random() * T(0x1p-31); });
  return buffer;
}

void measure(const Options& options, const Case& c, DType dtype, const std::string& metric) {
  Attributes attributes = options.attributes;
  attributes.set("metric", metric);
  if (c.neighbors) attributes.set("k", int64_t{c.neighbors});
  const CheckedNode node(node_type(c.neighbors ? "NearestNeighbors" : "CDist"), attributes);

  const auto values = dtype == DType::f32 ? random_values<float> : random_values<double>;
  const Buffer a = values(Shape{c.m, c.n}.elements()), b = values(Shape{c.k, c.n}.elements());
  const Tensor inputs[] = {{dtype, {c.m, c.n}, a.data()}, {dtype, {c.k, c.n}, b.data()}};
  std::vector<Tensor> outputs(node.output_count());
  node.infer(inputs, outputs);
  std::vector<Buffer> memory;
  for (Tensor& output : outputs) output.data = memory.emplace_back(output.bytes()).data();
  const auto call = [&] {
    node.infer(inputs, outputs);
    node.run(inputs, outputs, PoolParallel(options.threads));
  };

  // The clock speed drifts, so the peak is measured between the samples.
  const PeakLoop peak = peak_loop_for(attributes.target(), dtype);
  const double flops = 2.0 * c.m * c.k * c.n;
  const int batch = 1 + static_cast<int>(std::min(1e3, 1e6 / flops));
  std::vector<double> times, shares;
  call();
  for (double spent = 0; spent < options.seconds || times.size() < 3;) {
    double peak_flops = 0;
    const double peak_time = seconds_for([&] { peak_flops = peak(10'000); });
    const double time = seconds_for([&] {
      for (int i = 0; i < batch; ++i) call();
    });
    times.push_back(time / batch);
    shares.push_back(flops / times.back() / (options.threads * peak_flops / peak_time));
    spent += time + peak_time;
  }
  std::printf("%7lld %7lld %5lld %5s %s %-11s %11.2f %8.1f %6.1f%%\n", c.m, c.k, c.n,
              c.neighbors ? std::to_string(c.neighbors).c_str() : "-", short_name(dtype),
              metric.c_str(), median(times) * 1e6, flops / median(times) / 1e9,
              100 * median(shares));
}

}  // namespace
}  // namespace ow

int main(int count, char** arguments) try {
  const ow::Options options = ow::parse({arguments + 1, arguments + count});
  std::printf("%s, threads: %d\n", name_of(options.attributes.target().isa), options.threads);
  std::printf("%7s %7s %5s %5s %-15s %11s %8s %7s\n", "M", "K", "N", "k", "", "median us",
              "GFLOP/s", "of peak");
  for (ow::DType dtype : options.dtypes) {
    for (const std::string& metric : options.metrics) {
      for (const ow::Case& c : options.cases) ow::measure(options, c, dtype, metric);
    }
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "cdist_throughput: %s\n%s", error.what(), ow::kUsage);
  return 2;
}
