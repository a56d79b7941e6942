#include "tests/simd_probe.h"

#include "simd/integer.h"
#include "simd/math.h"

namespace ow::OW_ISA {
namespace {

enum class Function { exp, sigmoid, tanh };

template <Function F>
void apply(const float* x, float* y, int64_t count) {
  for (int64_t i = 0; i < count; i += Vec<float>::lanes) {
    const Vec<float> v = Vec<float>::load(x + i);
    (F == Function::exp ? exp(v) : F == Function::sigmoid ? sigmoid(v) : tanh(v)).store(y + i);
  }
}

template <class T>
void compare(const T* first, const T* second, int n, typename LaneProbe<T>::Facts& facts) {
  const Vec<T> a = Vec<T>::load(first), b = Vec<T>::load(second);
  const Mask<T> below = less(a, b), leading = Mask<T>::first(n);
  facts.less = below.bits();
  facts.at_most = at_most(a, b).bits();
  facts.equal = equal(a, b).bits();
  facts.nan = is_nan(a).bits();
  facts.first = leading.bits();
  facts.both = (leading & below).bits();
  facts.either = (leading | below).bits();
  facts.any_less = below.any();
  facts.all_less = below.all();
  facts.greatest = max_lanes(a);
  select(leading, a, b).store(facts.selected);
  greater(a, b).store(facts.greater);
  maximum(a, b).store(facts.maximum);
}

void integers(const int32_t* first, const int32_t* second, IntegerFacts& facts) {
  const Ints a = Ints::load(first), b = Ints::load(second);
  (a + b).store(facts.sum);
  (a - b).store(facts.difference);
  (a * b).store(facts.product);
  lesser(a, b).store(facts.lesser);
  greater(a, b).store(facts.greater);
  facts.total = sum_lanes(a);
  to_floats(a).store(facts.floats);
}

void round(const float* x, int32_t* y) { nearest_ints(Vec<float>::load(x)).store(y); }

template <class From, class To>
void shifted(const From* x, int32_t offset, To* y, int n) {
  (Ints::load(x, n) + Ints::broadcast(offset)).store(y, n);
}

}  // namespace

constinit const SimdProbe simd_probe{apply<Function::exp>,
                                     apply<Function::sigmoid>,
                                     apply<Function::tanh>,
                                     {Vec<float>::lanes, compare<float>},
                                     {Vec<double>::lanes, compare<double>},
                                     integers,
                                     round,
                                     shifted<int8_t, uint8_t>,
                                     shifted<uint8_t, int8_t>};

}  // namespace ow::OW_ISA
