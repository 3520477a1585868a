#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <span>

#include "backend/op_shapes.h"

namespace tokenmill::reference {

inline float dot(const float* a, const float* b, int count) {
  double sum = 0;
  for (int i = 0; i < count; ++i) sum += static_cast<double>(a[i]) * b[i];
  return static_cast<float>(sum);
}

inline double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

inline double activate(Activation activation, double x) {
  if (activation == Activation::none) return x;
  if (activation == Activation::silu) return x * sigmoid(x);
  if (activation == Activation::sigmoid) return sigmoid(x);
  if (activation == Activation::relu_squared) return x > 0 ? x * x : 0;
  if (activation == Activation::gelu) return x / 2 * std::erfc(-x / std::numbers::sqrt2);
  return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

inline double activate_gated(Activation activation, double gate, double up) {
  if (activation != Activation::clamped_swiglu) return activate(activation, gate) * up;
  gate = std::min<double>(gate, kSwigluLimit);
  return gate * sigmoid(kSwigluAlpha * gate) *
         (std::clamp<double>(up, -kSwigluLimit, kSwigluLimit) + 1);
}

/// A cap of 0 is none.
inline double soft_cap(double x, double cap) {
  return cap != 0 ? cap * std::tanh(x / cap) : x;
}

inline void softmax(std::span<double> values) {
  const double greatest = *std::max_element(values.begin(), values.end());
  double sum = 0;
  for (double& value : values) {
    value = std::exp(value - greatest);
    sum += value;
  }
  for (double& value : values) value /= sum;
}

}  // namespace tokenmill::reference
