#include "backend/adapter.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/damage.h"
#include "formats/half.h"
#include "formats/tensor_views.h"

namespace tokenmill {
namespace {

constexpr int kFactorPanel = LowRank::kPanelRows;

size_t factor_values(int64_t rows, int64_t columns) {
  return round_up(rows, kFactorPanel) * round_up(columns, 2);
}

size_t factor_index(int64_t row, int64_t column, int64_t columns) {
  return (row / kFactorPanel * columns + column) * kFactorPanel + row % kFactorPanel;
}

/// Returns the power of two that the halves are to be multiplied by. It brings the largest value to
/// the top of their range, so that BF16 values lose nothing and fp32 ones keep 11 bits.
double pack_factor(const Tensor& factor, uint16_t* halves) {
  const std::vector<float> values = tensor_values(factor);
  float largest = 0;
  for (const float value : values) {
    if (!std::isfinite(value)) fail("tensor {} has the value {}", quoted_name(factor.name), value);
    largest = std::max(largest, std::abs(value));
  }
  constexpr int kTopExponent = 14;
  const double unit = largest > 0 ? std::ldexp(1.0, std::ilogb(largest) - kTopExponent) : 1;
  const double inverse = 1 / unit;
  const int64_t columns = round_up(factor.columns, 2);
  for (int64_t row = 0; row < factor.rows; ++row) {
    for (int64_t column = 0; column < factor.columns; ++column) {
      halves[factor_index(row, column, columns)] =
          float_to_half(static_cast<float>(values[row * factor.columns + column] * inverse));
    }
  }
  return unit;
}

}  // namespace

float LowRank::a_at(int row, int input) const {
  return half_to_float(a[factor_index(row, input, inputs)]);
}

float LowRank::b_at(int output, int column) const {
  return half_to_float(b[factor_index(output, column, rank)]);
}

size_t Adapter::bytes_for(int64_t inputs, int64_t rank, int64_t outputs) {
  return sizeof(uint16_t) * (factor_values(rank, inputs) + factor_values(outputs, rank));
}

void Adapter::add(MatrixId matrix, Use use, const Tensor& a, const Tensor& b, double scale) {
  auto* packed_a = arena_.allocate<uint16_t>(factor_values(a.rows, a.columns));
  auto* packed_b = arena_.allocate<uint16_t>(factor_values(b.rows, b.columns));
  const auto factor =
      static_cast<float>(scale * pack_factor(a, packed_a) * pack_factor(b, packed_b));
  if (!std::isfinite(factor)) fail("the scale of tensor {} is not finite", quoted_name(b.name));
  const size_t index = index_of(matrix, use);
  terms_.resize(std::max(terms_.size(), index + 1));
  terms_[index] = {static_cast<int>(round_up(a.columns, 2)),
                   static_cast<int>(round_up(a.rows, 2)),
                   static_cast<int>(b.rows),
                   factor,
                   packed_a,
                   packed_b};
  bytes_ += bytes_for(a.columns, a.rows, b.rows);
}

void Adapter::for_each_piece(const std::function<void(std::span<const std::byte>)>& visit) const {
  for (size_t index = 0; index < terms_.size(); ++index) {
    const LowRank& term = terms_[index];
    if (term.rank == 0) continue;
    const std::array header = {static_cast<int>(index), term.inputs, term.rank, term.outputs,
                               std::bit_cast<int>(term.scale)};
    visit(std::as_bytes(std::span(header)));
    visit(std::as_bytes(std::span(term.a, factor_values(term.rank, term.inputs))));
    visit(std::as_bytes(std::span(term.b, factor_values(term.outputs, term.rank))));
  }
}

}  // namespace tokenmill
