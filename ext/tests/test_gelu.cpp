// BiasGelu, Gelu and Erf against libm in higher precision.
#include <bit>
#include <cstring>
#include <random>

#include "runtime/errors.h"
#include "runtime/node.h"
#include "runtime/pool.h"
#include "tests/elements.h"
#include "tests/support.h"

using namespace ow;
using namespace ow::test;

namespace {

constexpr DType kTypes[] = {DType::f16, DType::bf16, DType::f32, DType::f64};
std::mt19937_64 generator(1);

double uniform(double low, double high) {
  return std::uniform_real_distribution<double>(low, high)(generator);
}

void run(const char* name, Isa isa, std::vector<Tensor> inputs, const Tensor& y,
         Attributes attributes = {}, int threads = 1) {
  attributes.set("isa", name_of(isa));
  const CheckedNode node(node_type(name), attributes);
  Tensor output;
  node.infer(inputs, {&output, 1});
  OW_CHECK(output.shape == y.shape && output.dtype == y.dtype, "%s", name);
  output.data = y.data;
  node.run(inputs, {&output, 1}, PoolParallel(threads));
}

// The error as a share of what the contract allows. T is more precise than dtype.
template <class T>
double share_of_bound(DType dtype, T z, double got) {
  if (!std::isfinite(z)) return same(got, z < 0 ? 0 : z) ? 0 : INFINITY;
  const T truth = z * (std::erfc(-z / std::sqrt(T(2))) / 2);
  const bool single = dtype == DType::f32;
  T bound = single ? 1e-11 : 1e-190;
  if (z >= (single ? -7 : -30)) bound = std::fabs(truth) * (single ? 5e-5 : 1e-12);
  if (z >= -1) bound = 4 * ulp(dtype, truth);
  return std::isnan(got) ? INFINITY : std::fabs(got - truth) / bound;
}

void check_float32(int64_t stride) {
  constexpr int64_t kBatch = 1 << 14;
  const GuardedTensor x(DType::f32, {kBatch}), bias(DType::f32, {kBatch}), y(DType::f32, {kBatch});
  for (Isa isa : tested_isas()) {
    double worst[2] = {};
    for (int64_t bits = 0; bits < int64_t{1} << 32;) {
      for (int64_t i = 0; i < kBatch; ++i, bits += stride) {
        x.as<float>()[i] = std::bit_cast<float>(static_cast<uint32_t>(bits));
      }
      run("BiasGelu", isa, {x, bias}, y);
      for (int64_t i = 0; i < kBatch; ++i) {
        const double z = get(x, i), share = share_of_bound(DType::f32, z, get(y, i));
        OW_CHECK(share <= 1, "%s z=%a: %g of the bound", name_of(isa), z, share);
        worst[z < -1 && z >= -7] = std::max(worst[z < -1 && z >= -7], z < -7 ? 0 : share);
      }
    }
    std::printf("float32 %s: %.2f ULP, relative %.1e\n", name_of(isa), 4 * worst[0],
                5e-5 * worst[1]);
  }
}

void check_float64(Isa isa, int64_t count) {
  const double special[] = {0,  -0.0, NAN, -NAN,  INFINITY, -INFINITY, 1e308,  -1e308,
                            -1, 1,    -30, -37.5, -37.6,    5e-324,    1e-300, -1e-300};
  const GuardedTensor x(DType::f64, {count}), y(DType::f64, {count}), erf(DType::f64, {count});
  for (int64_t i = 0; i < count; ++i) {
    const double range = i % 3 == 0 ? 40 : i % 3 == 1 ? 4 : 1.1;
    set(x, i, i < std::ssize(special) ? special[i] : uniform(-range, range));
  }
  run("Gelu", isa, {x}, y);
  run("Erf", isa, {x}, erf);
  double worst = 0;
  for (int64_t i = 0; i < count; ++i) {
    const long double z = get(x, i), truth = std::erf(z);
    const double share = share_of_bound(DType::f64, z, get(y, i));
    OW_CHECK(share <= 1, "%s z=%La: %g of the bound", name_of(isa), z, share);
    OW_CHECK(
        same(get(erf, i), truth) || std::fabs(get(erf, i) - truth) <= 2 * ulp(DType::f64, truth),
        "erf(%La)", z);
    worst = std::max(worst, share);
  }
  std::printf("float64 %s: %.2f of the bound\n", name_of(isa), worst);
}

// Every bit pattern gives the float32 result, rounded once.
void check_half(Isa isa, DType dtype, int64_t width) {
  const Shape shape{(1 << 16) / width + 1, width};
  const GuardedTensor x(dtype, shape), bias(dtype, {width}), y(dtype, shape);
  const GuardedTensor wide_x(DType::f32, shape), wide_bias(DType::f32, {width}),
      wide_y(DType::f32, shape);
  for (int64_t i = 0; i < shape.elements(); ++i) {
    x.as<uint16_t>()[i] = i;
    set(wide_x, i, get(x, i));
  }
  for (double shift : {0.0, 17.3}) {
    for (int64_t i = 0; i < width; ++i) {
      set(bias, i, shift * std::cos(i));
      set(wide_bias, i, get(bias, i));
    }
    run("BiasGelu", isa, {x, bias}, y);
    run("BiasGelu", isa, {wide_x, wide_bias}, wide_y);
    for (int64_t i = 0; i < shape.elements(); ++i) {
      OW_CHECK(same(get(y, i), rounded(dtype, get(wide_y, i))), "%s %s x=%a bias=%g", name_of(isa),
               short_name(dtype), get(x, i), get(bias, i % width));
    }
  }
}

// Wherever a value lies, and however the work is cut, it gives the bits that its sum gives.
void check_layout(Isa isa, DType dtype, int64_t rows, int64_t width) {
  const DType wide = dtype == DType::f64 ? dtype : DType::f32;
  const int64_t count = rows * width, padded = (count / 128 + 1) * 128;
  const GuardedTensor x(dtype, {rows, width}), bias(dtype, {width});
  const GuardedTensor y(dtype, x.shape), cut(dtype, x.shape);
  const GuardedTensor z(wide, {padded}), zeros(wide, {padded}), expected(wide, {padded});
  for (int64_t i = 0; i < width; ++i) set(bias, i, uniform(-2, 2));
  for (int64_t i = 0; i < count; ++i) {
    set(x, i, uniform(-6, 6));
    set(z, i, get(x, i) + get(bias, i % width));
  }
  const std::string prefix = std::string("bias_gelu.") + short_name(dtype);
  run("BiasGelu", isa, {z, zeros}, expected);
  run("BiasGelu", isa, {x, bias}, y);
  int64_t wrong = 0;
  for (int64_t block : {64, 1024}) {
    run("BiasGelu", isa, {x, bias}, cut,
        {{prefix + ".parallel_threshold", int64_t{0}}, {prefix + ".block_size", block}}, 3);
    wrong += std::memcmp(y.data, cut.data, y.bytes()) != 0;
  }
  for (int64_t i = 0; i < count; ++i) wrong += get(y, i) != rounded(dtype, get(expected, i));
  OW_CHECK(wrong == 0, "%s %s %s", name_of(isa), short_name(dtype), x.shape.text().c_str());
}

void check_refusal(const Shape& x, const Shape& bias, const char* words) {
  std::string message;
  try {
    run("BiasGelu", Isa::scalar, {{DType::f32, x}, {DType::f32, bias}}, {});
  } catch (const ValueError& error) {
    message = error.what();
  }
  OW_CHECK(message.find(words) != std::string::npos, "got '%s'", message.c_str());
}

}  // namespace

// An argument sets the step between the float32 bit patterns tried: 1 tries all, in minutes.
int main(int argc, char** argv) {
  check_float32(argc > 1 ? std::max(1, std::atoi(argv[1])) : 8191);
  for (Isa isa : tested_isas()) {
    check_float64(isa, 20'000);
    for (DType dtype : {DType::f16, DType::bf16}) {
      for (int64_t width : {1, 100, 192, 4096, 4160, 8192, 8256}) check_half(isa, dtype, width);
    }
    for (DType dtype : kTypes) {
      for (int64_t width = 0; width <= 131; width += width < 67 ? 1 : 4) {
        for (int64_t rows : {1, 7}) check_layout(isa, dtype, rows, width);
      }
      check_layout(isa, dtype, 0, 5);
      check_layout(isa, dtype, 100, 3);
      // So many rows that the bias comes round to the start of a step again, several times.
      for (int64_t width : {3, 24, 63, 100}) check_layout(isa, dtype, 203, width);
    }
  }
  check_refusal({}, {1}, "X is a scalar");
  check_refusal({2, 3}, {1}, "must have shape [3]");
  check_refusal({2, 3}, {1, 3}, "must have shape [3]");
  return finish();
}
