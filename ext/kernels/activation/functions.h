// Each Activation, on vectors.
#pragma once

#include "kernels/activation/activation.h"
#include "kernels/activation/exponential.h"
#include "kernels/activation/gelu.h"

namespace ow::OW_ISA {

// z * sigmoid(-against)
template <int N>
OW_INLINE Group<float, N> gated(const Group<float, N>& z, const Group<float, N>& against) {
  using T = float;
  auto power = quick_exp(OW_EACH(lesser(Vec<T>::broadcast(88), against[i])));
  return OW_EACH(z[i] / (power[i] + Vec<T>::broadcast(1)));
}

template <Activation kActivation, class T, int N>
OW_INLINE Group<T, N> activated(const Group<T, N>& z, [[maybe_unused]] float slope) {
  using V = Vec<T>;
  if constexpr (kActivation == Activation::gelu) {
    return gelu(z);
  } else if constexpr (kActivation == Activation::relu) {
    return OW_EACH(positive_part(z[i]));
  } else if constexpr (kActivation == Activation::gelu_tanh) {
    // (1 + tanh(u)) / 2 is sigmoid(2u), which keeps its digits in the negative tail.
    constexpr double kLinear = -1.5957691216057308;  // -2 sqrt(2 / pi)
    const V linear = V::broadcast(kLinear), cubic = V::broadcast(kLinear * 0.044715);
    return gated(z, OW_EACH(z[i] * mul_add(z[i] * z[i], cubic, linear)));
  } else if constexpr (kActivation == Activation::silu) {
    return gated(z, OW_EACH(z[i] * V::broadcast(-slope)));
  } else {
    return z;
  }
}

// How many vectors of floats go through it together. GELU's tables leave registers for two.
template <Activation kActivation>
inline constexpr int kGroupOf = Vec<float>::lanes == 16 && kActivation != Activation::gelu ? 4 : 2;

// put(activated(next())), `count` times.
template <Activation kActivation, bool kSlowPut = false, class Next, class Put>
OW_INLINE void activate_each(int64_t count, float slope, const Next& next, const Put& put) {
  if constexpr (kActivation == Activation::gelu) {
    gelu_of_each<kSlowPut>(count, next, put);
  } else {
    while (count-- > 0) put(activated<kActivation>(next(), slope));
  }
}

}  // namespace ow::OW_ISA
