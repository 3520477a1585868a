#include "quantize/calibration/autograd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <random>
#include <ranges>
#include <tuple>
#include <utility>

#include "quantize/algebra/product.h"

namespace tokenmill::quantize {
namespace {

/// e to the power of -|x|, within 3e-7 of its size and never so small that products turn subnormal.
/// Unlike std::exp it vectorises.
inline float exp_of_minus_magnitude(float x) {
  constexpr float kRounder = 0x1.8p23F;
  constexpr auto kLimit = std::bit_cast<int32_t>(40.0F);
  const float power =
      -std::bit_cast<float>(std::min(std::bit_cast<int32_t>(x) & INT32_MAX, kLimit));
  const float shifted = power * 1.44269504F + kRounder;
  const float twos = shifted - kRounder;
  const float rest = power - twos * 0.693359375F + twos * 2.12194440e-4F;
  float series = 1.0F / 720;
#pragma GCC unroll 6
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F}) {
    series = series * rest + term;
  }
  return series * std::bit_cast<float>((std::bit_cast<uint32_t>(shifted) + 127) << 23);
}

inline float logistic(float x) {
  const float small = exp_of_minus_magnitude(x);
  return 0.5F + std::copysign(0.5F - small / (1 + small), x);
}

void subtract_mean(std::span<float> values) {
  const auto mean = static_cast<float>(std::reduce(values.begin(), values.end(), 0.0) /
                                       static_cast<double>(values.size()));
  for (float& value : values) value -= mean;
}

/// Gives the values a root mean square of 1, and returns the factor.
float standardise(std::span<float> values, bool centre, float epsilon) {
  if (centre) subtract_mean(values);
  const auto factor = static_cast<float>(
      1 / std::sqrt(squared_norm(values) / static_cast<double>(values.size()) + epsilon));
  for (float& value : values) value *= factor;
  return factor;
}

/// With a `direction` of -1 it takes a gradient back.
Matrix rotated(Matrix heads, const Matrix& rotations, const Attention& op, int head_dim,
               float direction) {
  const int pairs = rotations.columns() / 2;
  for (int row = 0; row < heads.rows(); ++row) {
    const float* turn = rotations[row];
    for (int first = 0; first < heads.columns(); first += head_dim) {
      float* part = heads[row] + first + op.first_rotated;
      for (int i = 0; i < pairs; ++i) {
        const float sine = turn[pairs + i] * direction;
        float& real = part[op.adjacent_pairs ? 2 * i : i];
        float& imaginary = part[op.adjacent_pairs ? 2 * i + 1 : pairs + i];
        std::tie(real, imaginary) =
            std::pair(real * turn[i] - imaginary * sine, imaginary * turn[i] + real * sine);
      }
    }
  }
  return heads;
}

void add_values(const Matrix& more, Matrix& sums) {
  std::ranges::transform(sums.values(), more.values(), sums.values().begin(), std::plus());
}

/// Turns one query's products with the keys into its attention weights, and the gradient at those
/// into the gradient at the products.
void through_softmax(std::span<float> weights, std::span<float> gradient, int position,
                     const Attention& op, float scale, std::optional<float> sink) {
  const int first = op.window != 0 ? std::max(position + 1 - op.window, 0) : 0;
  std::vector<float> slopes(weights.size(), scale);
  for (int i = 0; i < std::ssize(weights); ++i) {
    weights[i] *= i >= first && i <= position ? scale : 0;
    if (op.softcap == 0) continue;
    const float capped = std::tanh(weights[i] / op.softcap);
    weights[i] = op.softcap * capped;
    slopes[i] *= 1 - capped * capped;
  }
  const std::span<float> seen = weights.subspan(first, position + 1 - first);
  std::vector<float> scores(seen.begin(), seen.end());
  if (sink) scores.push_back(*sink);
  softmax(scores);
  std::copy_n(scores.begin(), seen.size(), seen.begin());
  const auto mean = static_cast<float>(dot(weights, gradient));
  for (size_t i = 0; i < weights.size(); ++i) {
    gradient[i] = (gradient[i] - mean) * weights[i] * slopes[i];
  }
}

}  // namespace

Matrix& Variable::slope() {
  if (gradient.rows() == 0) gradient = Matrix(value.rows(), value.columns());
  return gradient;
}

void softmax(std::span<float> scores) {
  const float greatest = std::reduce(scores.begin(), scores.end(), scores[0],
                                     [](float a, float b) { return std::max(a, b); });
  for (float& score : scores) score = exp_of_minus_magnitude(score - greatest);
  const auto inverse = static_cast<float>(1 / std::reduce(scores.begin(), scores.end(), 0.0));
  for (float& score : scores) score *= inverse;
}

Var Autograd::record(Matrix value, std::function<void(const Matrix&)> backward) {
  return steps_.emplace_back(constant(std::move(value)), std::move(backward)).first;
}

void Autograd::backward() {
  for (const auto& [result, back] : std::views::reverse(steps_)) {
    if (result->gradient.rows() > 0) back(result->gradient);
  }
}

template <typename Body>
void Autograd::for_each(const Matrix& shape, Body body) {
  pool_.run(shape.rows(), [&, columns = shape.columns()](int row, int /*worker*/) {
    for (int i = 0; i < columns; ++i) body(row, i);
  });
}

template <typename Function>
Var Autograd::map(const Var& x, Function value_and_slope) {
  Matrix result = x->value;
  for_each(result, [&](int row, int i) { result[row][i] = value_and_slope(result[row][i]).first; });
  return record(std::move(result), [=, this](const Matrix& gradient) {
    for_each(x->slope(), [&](int row, int i) {
      x->gradient[row][i] += gradient[row][i] * value_and_slope(x->value[row][i]).second;
    });
  });
}

Var Autograd::add(const Var& left, const Var& right) {
  Matrix sums = left->value;
  add_values(right->value, sums);
  return record(std::move(sums), [=](const Matrix& gradient) {
    for (const Var& term : {left, right}) add_values(gradient, term->slope());
  });
}

Var Autograd::multiply(const Var& left, const Var& right) {
  Matrix result = left->value;
  for_each(result, [&](int row, int i) { result[row][i] *= right->value[row][i]; });
  Var made = record(std::move(result), [=, this](const Matrix& gradient) {
    Matrix& of_left = left->slope();
    Matrix& of_right = right->slope();
    for_each(gradient, [&](int row, int i) {
      of_left[row][i] += gradient[row][i] * right->value[row][i];
      of_right[row][i] += gradient[row][i] * left->value[row][i];
    });
  });
  made->producer = left->producer;
  return made;
}

Var Autograd::scale(const Var& x, float factor, float softcap) {
  return map(x, [=](float value) {
    if (softcap == 0) return std::pair(factor * value, factor);
    const float capped = std::tanh(factor * value / softcap);
    return std::pair(softcap * capped, factor * (1 - capped * capped));
  });
}

Var Autograd::activate(const Var& x, Activation activation) {
  if (activation == Activation::none) return x;
  if (activation == Activation::sigmoid) {
    return map(x, [](float value) {
      const float open = logistic(value);
      return std::pair(open, open * (1 - open));
    });
  }
  if (activation == Activation::relu_squared) {
    return map(x, [](float value) {
      return std::pair(std::max(value, 0.0F) * value, 2 * std::max(value, 0.0F));
    });
  }
  // Both are x * sigmoid(a x + b x³).
  const float a = activation == Activation::silu ? 1 : 1.59576912F;
  const float b = activation == Activation::silu ? 0 : a * 0.044715F;
  return map(x, [=](float value) {
    const float cubic = b * value * value;
    const float open = logistic(value * (a + cubic));
    return std::pair(value * open, open * (1 + value * (1 - open) * (a + 3 * cubic)));
  });
}

Var Autograd::gate(const Var& gates, const Var& ups, Activation activation) {
  if (activation != Activation::clamped_swiglu) return multiply(ups, activate(gates, activation));
  const auto clamped = [&](const Var& x, float least, float factor, float offset) {
    return map(x, [=](float value) {
      const float kept = std::clamp(value, least, kSwigluLimit);
      return std::pair(factor * kept + offset, kept == value ? factor : 0.0F);
    });
  };
  const Var swish = activate(clamped(gates, -INFINITY, kSwigluAlpha, 0), Activation::silu);
  return multiply(clamped(ups, -kSwigluLimit, 1 / kSwigluAlpha, 1 / kSwigluAlpha), swish);
}

Var Autograd::normalise(const Var& x, size_t width, std::span<const float> weight,
                        std::span<const float> bias, float epsilon) {
  const auto gain = [=](size_t first, size_t i) {
    return weight.empty() ? 1 : weight[first % weight.size() + i];
  };
  Matrix result = x->value;
  for (size_t first = 0; first < result.values().size(); first += width) {
    const std::span<float> part = result.values().subspan(first, width);
    standardise(part, !bias.empty(), epsilon);
    for (size_t i = 0; i < width; ++i) part[i] *= gain(first, i);
    for (size_t i = 0; i < bias.size(); ++i) part[i] += bias[i];
  }
  return record(std::move(result), [=](Matrix gradient) {
    Matrix inputs = x->value;
    for (size_t first = 0; first < inputs.values().size(); first += width) {
      const std::span<float> part = inputs.values().subspan(first, width);
      const std::span<float> slope = gradient.values().subspan(first, width);
      const float factor = standardise(part, !bias.empty(), epsilon);
      for (size_t i = 0; i < width; ++i) slope[i] *= factor * gain(first, i);
      const auto along = static_cast<float>(dot(slope, part) / static_cast<double>(width));
      for (size_t i = 0; i < width; ++i) slope[i] -= along * part[i];
      if (!bias.empty()) subtract_mean(slope);
    }
    add_values(gradient, x->slope());
  });
}

Var Autograd::rotate(const Var& x, const Var& rotations, const Attention& op, int head_dim) {
  return record(rotated(x->value, rotations->value, op, head_dim, 1), [=](const Matrix& gradient) {
    add_values(rotated(gradient, rotations->value, op, head_dim, -1), x->slope());
  });
}

Var Autograd::gather(const Var& x, const std::vector<int>& columns) {
  Matrix part(x->value.rows(), static_cast<int>(columns.size()));
  for_each(part, [&](int row, int i) { part[row][i] = x->value[row][columns[i]]; });
  return record(std::move(part), [=, this](const Matrix& gradient) {
    Matrix& slope = x->slope();
    for_each(gradient, [&](int row, int i) { slope[row][columns[i]] += gradient[row][i]; });
  });
}

Var Autograd::scatter(const Var& whole, const Var& part, const std::vector<int>& columns) {
  Matrix result = whole->value;
  for_each(part->value, [&](int row, int i) { result[row][columns[i]] = part->value[row][i]; });
  return record(std::move(result), [=, this](Matrix gradient) {
    Matrix& slope = part->slope();
    for_each(slope,
             [&](int row, int i) { slope[row][i] += std::exchange(gradient[row][columns[i]], 0); });
    add_values(gradient, whole->slope());
  });
}

Var Autograd::attention(Matrix result, const Var& queries, const Var& keys, const Var& values,
                        const Attention& op, int head_dim, std::span<const float> sinks) {
  const int group = queries->value.columns() / keys->value.columns();
  const float factor = op.scale != 0 ? op.scale : 1 / std::sqrt(static_cast<float>(head_dim));
  Var made = record(std::move(result), [=, this](const Matrix& gradient) {
    for (const Var& input : {queries, keys, values}) input->slope();
    const int rows = gradient.rows();
    pool_.run(keys->value.columns() / head_dim, [&](int shared, int /*worker*/) {
      const auto head = [&](auto& matrix, int index) {
        return matrix.view().column_range(index * head_dim, head_dim);
      };
      const ConstView key = head(keys->value, shared);
      for (int index = shared * group; index < (shared + 1) * group; ++index) {
        const ConstView query = head(queries->value, index);
        const ConstView arriving = head(gradient, index);
        Matrix weights(rows, rows);
        Matrix slopes(rows, rows);
        Panels::of_rows(key).add_product(query, 0, weights);
        Panels::of_rows(head(values->value, shared)).add_product(arriving, 0, slopes);
        for (int row = 0; row < rows; ++row) {
          through_softmax(weights.view().row(row), slopes.view().row(row), row, op, factor,
                          sinks.empty() ? std::nullopt : std::optional(sinks[index]));
        }
        Panels::of_columns(arriving).add_product(transposed(weights), 0,
                                                 head(values->gradient, shared));
        Panels::of_columns(key).add_product(slopes, 0, head(queries->gradient, index));
        Panels::of_columns(query).add_product(transposed(slopes), 0, head(keys->gradient, shared));
      }
    });
  });
  made->producer.tensors = values->producer.tensors;
  for (int i = 0; i < made->value.columns(); ++i) {
    made->producer.channels.push_back(i / (group * head_dim) * head_dim + i % head_dim);
  }
  return made;
}

Var Autograd::estimate(Matrix result, const std::vector<std::pair<Var, float>>& gains) {
  const Var outputs = constant(result);
  return record(std::move(result), [=](Matrix gradient) {
    std::ranges::transform(gradient.values(), outputs->value.values(), gradient.values().begin(),
                           std::multiplies());
    std::mt19937 random;
    for (const auto& [input, gain] : gains) {
      for (int row = 0; row < gradient.rows(); ++row) {
        const auto size =
            gain *
            static_cast<float>(std::sqrt(squared_norm(gradient.view().row(row)) /
                                         (squared_norm(input->value.view().row(row)) + 1e-12)));
        for (float& slope : input->slope().view().row(row))
          slope += random() % 2 == 0 ? size : -size;
      }
    }
  });
}

}  // namespace tokenmill::quantize
