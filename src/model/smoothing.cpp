#include "model/smoothing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "formats/scaled_matrix.h"

namespace tokenmill {
namespace {

constexpr int kSmoothedRows = 64;
constexpr int kSquareChains = 16;

/// Calls `visit(row, its weights and zeros up to whole chains)`, in order within each
/// kSmoothedRows.
template <typename Visit>
void for_each_weight_row(const Tensor& matrix, ThreadPool& pool, const Visit& visit) {
  constexpr int64_t kLargeMatrix = 8 << 20;
  const auto rows = static_cast<int>(matrix.rows);
  pool.run(ceil_div(rows, kSmoothedRows), [&](int task, int /*worker*/) {
    std::vector<float> weights(round_up(matrix.columns, kSquareChains));
    for (int row = task * kSmoothedRows; row < std::min(rows, (task + 1) * kSmoothedRows); ++row) {
      dequantize_rows(matrix, row, 1, weights.data());
      visit(row, weights);
    }
  });
  // Packing lets go of the pages too, soon enough for a small matrix.
  if (matrix.file != nullptr && matrix.rows * matrix.columns >= kLargeMatrix) {
    matrix.file->release(matrix.file->bytes());
  }
}

/// Multiplies each size by that of the matrix's output, for inputs of these sizes.
void apply_row_norms(const Tensor& matrix, std::vector<float> inputs, ThreadPool& pool,
                     std::vector<float>& sizes) {
  inputs.resize(round_up<size_t>(inputs.size(), kSquareChains));
  for_each_weight_row(matrix, pool, [&](int row, const std::vector<float>& weights) {
    std::array<float, kSquareChains> sums{};
    for (size_t first = 0; first < weights.size(); first += kSquareChains) {
#pragma GCC unroll 16
      for (int i = 0; i < kSquareChains; ++i) {
        const float term = weights[first + i] * inputs[first + i];
        sums[i] += term * term;
      }
    }
    sizes[row] *= std::sqrt(std::accumulate(sums.begin(), sums.end(), 0.0F));
  });
}

std::vector<float> column_norms(const Tensor& matrix, ThreadPool& pool) {
  std::vector parts(ceil_div(matrix.rows, kSmoothedRows), std::vector<float>(matrix.columns));
  for_each_weight_row(matrix, pool, [&](int row, const std::vector<float>& weights) {
    std::vector<float>& squares = parts[row / kSmoothedRows];
    for (size_t i = 0; i < squares.size(); ++i) squares[i] += weights[i] * weights[i];
  });
  std::vector<float> norms(matrix.columns);
  for (const std::vector<float>& part : parts) {
    std::ranges::transform(norms, part, norms.begin(), std::plus());
  }
  for (float& norm : norms) norm = std::sqrt(norm);
  return norms;
}

/// Each size over the median, from `least` up. All are 1 if the median tells nothing.
std::vector<float> over_median(std::vector<float> sizes, float least) {
  constexpr float kMost = 4096;
  for (float& size : sizes) size = std::isfinite(size) ? std::abs(size) : 0;
  std::vector<float> ranked = sizes;
  const auto median = ranked.begin() + std::ssize(ranked) / 2;
  std::ranges::nth_element(ranked, median);
  for (float& size : sizes) size = *median > 0 ? std::clamp(size / *median, least, kMost) : 1;
  return sizes;
}

}  // namespace

std::vector<float> Smoothing::factors(MatrixId id, ThreadPool& pool) const {
  const auto tensor_of = [&](MatrixId each) { return matrices[static_cast<int>(each)].tensor; };
  const auto norm_of = [&](MatrixId each) {
    const TensorSpec& spec = inventory[each];
    return spec.input_norm ? vectors[static_cast<int>(*spec.input_norm)]
                           : std::vector<float>(spec.columns.kept_size(), 1);
  };
  const TensorSpec& matrix = inventory[id];
  const std::vector<float> ones(matrix.columns.kept_size(), 1);
  std::vector<float> inputs = norm_of(id);
  for (const MatrixId before : matrix.input_matrices) {
    apply_row_norms(tensor_of(before), norm_of(before), pool, inputs);
  }
  // A small norm weight often belongs to a large input, so only the large estimates are trusted.
  inputs = over_median(inputs, 1);
  // Matrices with equal factors round their inputs once, which most of those after a norm keep.
  const bool is_own =
      !matrix.input_norm || (is_all_int8 && matrix.kind == TensorSpec::Kind::sensitive);
  std::vector<float> factors = is_own ? over_median(column_norms(tensor_of(id), pool), 0.5F) : ones;
  for (size_t i = 0; i < factors.size(); ++i) factors[i] = std::sqrt(factors[i] / inputs[i]);
  return factors;
}

}  // namespace tokenmill
