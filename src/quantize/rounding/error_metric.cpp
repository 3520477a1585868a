#include "quantize/rounding/error_metric.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace tokenmill::quantize {
namespace {

/// Columns with large inputs go first, while many others are left to make up for their errors. They
/// move only within their run, and runs within their 32, as these share a scale.
std::vector<int> rounding_order(const std::vector<float>& energies, int run) {
  const auto energy_around = [&](int column, int length) {
    const auto first = energies.begin() + column / length * length;
    return std::accumulate(first, first + length, 0.0);
  };
  std::vector<std::tuple<double, int, double, int, float, int>> keys;
  keys.reserve(energies.size());
  for (int i = 0; i < std::ssize(energies); ++i) {
    keys.emplace_back(-energy_around(i, 32), i / 32, -energy_around(i, run), i / run, -energies[i],
                      i);
  }
  std::ranges::sort(keys);
  std::vector<int> order(keys.size());
  for (size_t i = 0; i < keys.size(); ++i) order[i] = std::get<5>(keys[i]);
  return order;
}

/// The diagonal, raised a little for inputs that the text happened to leave silent.
std::vector<float> input_energies(const Matrix& sums) {
  std::vector<float> energies(sums.rows());
  for (int i = 0; i < sums.rows(); ++i) {
    energies[i] = sums[i][i];
    if (!std::isfinite(energies[i]))
      fail("the model's activations overflow on the calibration text");
  }
  std::vector<float> sorted = energies;
  std::ranges::sort(sorted);
  const float floor = std::max({0.02F * sorted[sorted.size() / 2], 1e-9F * sorted.back(), 1e-20F});
  for (float& energy : energies) energy += floor;
  return energies;
}

}  // namespace

void Hessian::add(ConstView inputs, ThreadPool& pool) {
  add_gram(inputs, 1, sums_, pool);
  tokens_ += inputs.rows;
}

void Hessian::add_diagonal(std::span<const float> values) {
  for (int i = 0; i < std::ssize(values); ++i)
    sums_[i][i] += static_cast<float>(tokens_) * values[i];
}

ErrorMetric::ErrorMetric(Hessian hessian, int run, ThreadPool& pool) {
  const int width = hessian.sums_.rows();
  const std::vector<float> energies = input_energies(hessian.sums_);
  order_ = rounding_order(energies, run);

  // Working on correlations keeps one huge input from drowning the rest, in the damping and in
  // fp32. The fewer tokens there are for the width, the more of a correlation is chance.
  const float damping = 0.01F + static_cast<float>(width) / static_cast<float>(hessian.tokens_);
  std::vector<float> sizes(width);
  for (int i = 0; i < width; ++i) sizes[i] = std::sqrt(energies[order_[i]]);
  Matrix factor(width, width);
  pool.run(width, [&](int i, int /*worker*/) {
    for (int j = 0; j < i; ++j) {
      const auto [low, high] = std::minmax(order_[i], order_[j]);
      factor[i][j] = hessian.sums_[high][low] / (sizes[i] * sizes[j]);
    }
    factor[i][i] = 1 + damping;
  });
  hessian.sums_ = {};
  if (!reverse_cholesky(factor, pool)) fail("the calibration statistics cannot be factored");

  weights_.resize(width);
  pool.run(width, [&](int i, int /*worker*/) {
    float* row = factor[i];
    const float pivot = row[i] * sizes[i];
    weights_[i] = pivot * pivot;
    for (int j = 0; j < i; ++j) row[j] *= sizes[j] / pivot;
    std::fill(row + i, row + width, 0.0F);
  });
  feedback_ = Panels::of_rows(factor);
}

}  // namespace tokenmill::quantize
