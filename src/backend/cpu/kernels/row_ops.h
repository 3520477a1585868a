#pragma once

#include "backend/cpu/kernels/vector_math.h"

// What comes before and after a product.

namespace tokenmill::cpu {
namespace {

/// Sums a row by `add_term(sum, kLanes values, values left)`. Lanes past the end hold zeros.
template <typename AddTerm>
TOKENMILL_INLINE float sum_over(const float* values, int count, const AddTerm& add_term) {
  constexpr int kChains = 4;
  Floats sums[kChains] = {};
  for (int i = 0; i < count; i += kChains * kLanes) {
    TOKENMILL_UNROLL
    for (int chain = 0; chain < kChains; ++chain) {
      const int at = i + chain * kLanes;
      sums[chain] = add_term(sums[chain], load_first(values + at, count - at), count - at);
    }
  }
  return lane_sum((sums[0] + sums[1]) + (sums[2] + sums[3]))[0];
}

inline float sum_of_squares(const float* values, int count) {
  return sum_over(values, count,
                  [](Floats sum, Floats value, int /*left*/)
                      TOKENMILL_INLINE_LAMBDA { return fma(value, value, sum); });
}

struct Moments {
  float mean;
  float variance;
};

/// In two passes, since the squares of a row far from zero would cancel.
inline Moments moments_of(const float* values, int count) {
  const auto add = [](Floats sum, Floats value, int /*left*/)
                       TOKENMILL_INLINE_LAMBDA { return sum + value; };
  const float mean = sum_over(values, count, add) / static_cast<float>(count);
  const auto add_square = [&](Floats sum, Floats value, int left) TOKENMILL_INLINE_LAMBDA {
    const Floats centred = lane_numbers() < left ? value - mean : Floats{};
    return fma(centred, centred, sum);
  };
  return {mean, sum_over(values, count, add_square) / static_cast<float>(count)};
}

/// Calls `put(index, kLanes normalised values, values left)` along a row.
template <typename Put>
TOKENMILL_INLINE void for_each_normalised(const float* values, int count, NormWeights norm,
                                          const Put& put) {
  if (norm.bias == nullptr) {
    const float mean_square = sum_of_squares(values, count) / static_cast<float>(count);
    const float factor = 1 / __builtin_sqrtf(mean_square + norm.epsilon);
    for (int i = 0; i < count; i += kLanes) {
      const int left = count - i;
      put(i, load_first(values + i, left) * factor * load_first(norm.weight + i, left), left);
    }
    return;
  }
  const Moments moments = moments_of(values, count);
  const float factor = 1 / __builtin_sqrtf(moments.variance + norm.epsilon);
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    const Floats standard = (load_first(values + i, left) - moments.mean) * factor;
    put(i, fma(standard, load_first(norm.weight + i, left), load_first(norm.bias + i, left)), left);
  }
}

inline void normalise(const float* values, int count, NormWeights norm, float* output) {
  for_each_normalised(values, count, norm,
                      [&](int i, Floats value, int left)
                          TOKENMILL_INLINE_LAMBDA { store_first(output + i, value, left); });
}

inline void add_row(const float* values, int count, NormWeights norm, float factor, float* output) {
  const auto add = [&](int i, Floats value, int left) TOKENMILL_INLINE_LAMBDA {
    store_first(output + i, fma(value, splat(factor), load_first(output + i, left)), left);
  };
  if (norm.weight != nullptr) return for_each_normalised(values, count, norm, add);
  for (int i = 0; i < count; i += kLanes) add(i, load_first(values + i, count - i), count - i);
}

inline void scale_row(float* values, int count, float factor, float softcap) {
  for (int i = 0; i < count; i += kLanes) {
    const Floats scaled = load_first(values + i, count - i) * factor;
    store_first(values + i, softcap != 0 ? soft_cap(scaled, softcap) : scaled, count - i);
  }
}

inline void multiply_row(const float* factors, int count, float* values) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_first(values + i, load_first(values + i, left) * load_first(factors + i, left), left);
  }
}

inline void clamp_row(const float* values, int count, float low, float high, float* output) {
  for (int i = 0; i < count; i += kLanes) {
    const int left = count - i;
    store_first(output + i, min(max(load_first(values + i, left), splat(low)), splat(high)), left);
  }
}

TOKENMILL_INLINE Floats activated(Activation activation, Floats x) {
  if (activation == Activation::silu) return silu(x);
  if (activation == Activation::sigmoid) return 1.0F / inverse_sigmoid(x);
  if (activation == Activation::relu_squared) return max(x, Floats{}) * x;
  if (activation == Activation::gelu) return gelu(x);
  return activation == Activation::gelu_tanh ? gelu_tanh(x) : x;
}

/// Calls `body(index into the sums, target, columns left)` for each vector of a panel's output.
template <typename Body>
TOKENMILL_INLINE void for_each_output_vector(PanelOutput output, const Body& body) {
  for (int row = 0; row < output.rows; ++row) {
    TOKENMILL_UNROLL
    for (int column = 0; column < kPanelOutputs; column += kLanes) {
      body(row * kPanelOutputs + column, output.values + row * output.row_stride + column,
           output.columns - column);
    }
  }
}

inline void add_bias(const float* bias, const PanelOutput& shape, float* sums) {
  for_each_output_vector(shape, [&](int at, const float* /*target*/, int left) {
    store(sums + at, load(sums + at) + load_first(bias + at % kPanelOutputs, left));
  });
}

inline void activate(Activation activation, int rows, float* sums) {
  for (int at = 0; at < rows * kPanelOutputs; at += kLanes) {
    store(sums + at, activated(activation, load(sums + at)));
  }
}

inline void store_sums(const float* sums, bool accumulate, const PanelOutput& output) {
  for_each_output_vector(output, [&](int at, float* target, int left) {
    store_first(target, accumulate ? load(sums + at) + load_first(target, left) : load(sums + at),
                left);
  });
}

inline void store_gated(const float* gate, const float* up, Activation activation,
                        const PanelOutput& output) {
  if (activation == Activation::clamped_swiglu) {
    return for_each_output_vector(output, [&](int at, float* target, int left) {
      const Floats x = min(load(gate + at), splat(kSwigluLimit));
      const Floats factor = clamp(load(up + at), kSwigluLimit) + 1.0F;
      store_first(target, x / inverse_sigmoid(x * kSwigluAlpha) * factor, left);
    });
  }
  for_each_output_vector(output, [&](int at, float* target, int left) TOKENMILL_INLINE_LAMBDA {
    store_first(target, activated(activation, load(gate + at)) * load(up + at), left);
  });
}

inline void add_weighted(const float* sums, WeightedRows rows, const PanelOutput& output) {
  for (int row = 0; row < output.rows; ++row, sums += kPanelOutputs) {
    float* target = output.values + rows.targets[row] * output.row_stride;
    const Floats weight = splat(rows.weights[row]);
    TOKENMILL_UNROLL
    for (int i = 0; i < kPanelOutputs; i += kLanes) {
      const int left = output.columns - i;
      store_first(target + i, fma(load(sums + i), weight, load_first(target + i, left)), left);
    }
  }
}

}  // namespace
}  // namespace tokenmill::cpu
