#pragma once

#include <numbers>

#include "backend/cpu/kernels/vectors.h"

namespace tokenmill::cpu {
namespace {

/// Adding this to a float of modest size leaves its nearest integer in the low bits.
constexpr float kRounder = 0x1.8p23F;

TOKENMILL_INLINE Floats magnitude(Floats value) {
  return as<Floats>(as<Words>(value) & 0x7fffffffU);
}

/// A loop that the compiler makes one instruction of.
TOKENMILL_INLINE Floats square_root(Floats value) {
  Floats root;
  for (int lane = 0; lane < kLanes; ++lane) root[lane] = __builtin_sqrtf(value[lane]);
  return root;
}

/// NaN becomes -bound.
TOKENMILL_INLINE Floats clamp(Floats value, float bound) {
  return min(max(value, splat(-bound)), splat(bound));
}

TOKENMILL_INLINE Ints nearest(Floats value) {
  return as<Ints>(as<Words>(value + kRounder) - as<uint32_t>(kRounder));
}

/// Each lane's lowest byte.
TOKENMILL_INLINE void store_bytes(void* target, Ints values) {
  using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
  store(target, __builtin_convertvector(values, Bytes));
}

/// Every lane becomes the sum of all.
template <typename Vector, int Distance = kLanes / 2>
TOKENMILL_INLINE Vector lane_sum(Vector value) {
  value += swapped<Distance>(value);
  if constexpr (Distance > 1) return lane_sum<Vector, Distance / 2>(value);
  return value;
}

template <int Distance = kLanes / 2>
TOKENMILL_INLINE Floats lane_max(Floats value) {
  value = max(value, swapped<Distance>(value));
  if constexpr (Distance > 1) return lane_max<Distance / 2>(value);
  return value;
}

/// Exponents stop here, far short of the subnormals that slow some processors down.
constexpr float kMaxExponent = 64;

/// 2^x to within 3e-7, for |x| <= kMaxExponent. Several vectors go through each step together,
/// since the steps of one are a long chain.
template <int Count>
TOKENMILL_INLINE void exp2_each(Floats (&x)[Count]) {
  Floats shifted[Count];
  Floats power[Count];
  TOKENMILL_UNROLL
  for (int i = 0; i < Count; ++i) {
    shifted[i] = x[i] + kRounder;
    x[i] -= shifted[i] - kRounder;
    power[i] = splat(0.00132647274F);
  }
  // A fifth-degree fit of least relative error on [-0.5, 0.5], exact at 0.
  constexpr float kTerms[] = {0.00967151297F, 0.0555073375F, 0.240222421F, 0.693146978F, 1};
  TOKENMILL_UNROLL
  for (const float term : kTerms) {
    TOKENMILL_UNROLL
    for (int i = 0; i < Count; ++i) {
      power[i] = fma(power[i], x[i], splat(term));
      if constexpr (Count > 1) power[i] = pinned(power[i]);
    }
  }
  TOKENMILL_UNROLL
  for (int i = 0; i < Count; ++i)
    x[i] = as<Floats>(as<Words>(power[i]) + (as<Words>(shifted[i]) << 23));
}

TOKENMILL_INLINE Floats exp2(Floats x) {
  Floats one[] = {x};
  exp2_each(one);
  return one[0];
}

TOKENMILL_INLINE Floats exp2_of_negative(Floats x) {
  return exp2(max(x, splat(-kMaxExponent)));
}

/// 1 + e^-x, the inverse of the sigmoid.
TOKENMILL_INLINE Floats inverse_sigmoid(Floats x) {
  return 1.0F + exp2(clamp(x * -std::numbers::log2e_v<float>, kMaxExponent));
}

TOKENMILL_INLINE Floats silu(Floats x) {
  return x / inverse_sigmoid(x);
}

template <int Count>
TOKENMILL_INLINE void silu_each(Floats (&x)[Count]) {
  Floats powers[Count];
  TOKENMILL_UNROLL
  for (int i = 0; i < Count; ++i)
    powers[i] = clamp(x[i] * -std::numbers::log2e_v<float>, kMaxExponent);
  exp2_each(powers);
  TOKENMILL_UNROLL
  for (int i = 0; i < Count; ++i) x[i] /= 1.0F + powers[i];
}

/// (1 + tanh(y)) / 2 is the sigmoid of 2y.
TOKENMILL_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kFactor = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x / inverse_sigmoid(x * fma(x * x, splat(0.044715F * kFactor), splat(kFactor)));
}

/// x times the normal distribution below x, to within 3e-7.
TOKENMILL_INLINE Floats gelu(Floats x) {
  // A fit of the logarithm of the tail beyond |x|, which from 6 on is too small to matter.
  constexpr float kTerms[] = {-0.000715574343F, 0.0079025479F, -0.05313343F,
                              -0.458980891F,    -1.15113302F,  -1};
  const Floats size = min(magnitude(x), splat(6.0F));
  Floats exponent = splat(2.70247629e-05F);
  TOKENMILL_UNROLL
  for (const float term : kTerms) exponent = fma(exponent, size, splat(term));
  return fma(-size, exp2(exponent), max(Floats{}, x));
}

/// cap * tanh(x / cap), to within 3e-7 of the cap. NaN stays NaN.
TOKENMILL_INLINE Floats soft_cap(Floats x, float cap) {
  const Floats capped = 2 * cap / inverse_sigmoid(x * (2 / cap)) - cap;
  return magnitude(x) >= 0.0F ? capped : x;
}

}  // namespace
}  // namespace tokenmill::cpu
