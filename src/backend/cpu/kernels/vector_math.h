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

/// NaN becomes -bound.
TOKENMILL_INLINE Floats clamp(Floats value, float bound) {
  return min(max(value, splat(-bound)), splat(bound));
}

TOKENMILL_INLINE Ints nearest(Floats value) {
  return as<Ints>(as<Words>(value + kRounder) - as<uint32_t>(kRounder));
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

/// 2^x to within 3e-7, for |x| <= kMaxExponent.
TOKENMILL_INLINE Floats exp2(Floats x) {
  const Floats shifted = x + kRounder;
  const Floats fraction = x - (shifted - kRounder);
  // A fifth-degree fit of least relative error on [-0.5, 0.5], exact at 0.
  Floats power = splat(0.00132647274F);
  power = fma(power, fraction, splat(0.00967151297F));
  power = fma(power, fraction, splat(0.0555073375F));
  power = fma(power, fraction, splat(0.240222421F));
  power = fma(power, fraction, splat(0.693146978F));
  power = fma(power, fraction, splat(1.0F));
  return as<Floats>(as<Words>(power) + (as<Words>(shifted) << 23));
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

/// (1 + tanh(y)) / 2 is the sigmoid of 2y.
TOKENMILL_INLINE Floats gelu_tanh(Floats x) {
  constexpr float kFactor = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return x / inverse_sigmoid(x * fma(x * x, splat(0.044715F * kFactor), splat(kFactor)));
}

/// cap * tanh(x / cap), to within 3e-7 of the cap. NaN stays NaN.
TOKENMILL_INLINE Floats soft_cap(Floats x, float cap) {
  const Floats capped = 2 * cap / inverse_sigmoid(x * (2 / cap)) - cap;
  return magnitude(x) >= 0.0F ? capped : x;
}

}  // namespace
}  // namespace tokenmill::cpu
