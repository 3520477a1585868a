#include <gtest/gtest.h>

#include <numeric>

#include "formats/half.h"
#include "quantize/rounding/column_scales.h"
#include "quantize/rounding/encode.h"
#include "quantize/rounding/grid.h"
#include "quantize/rounding/lanes.h"
#include "quantize/samples.h"
#include "quantize/type_plan.h"

namespace tokenmill::quantize {
namespace {

constexpr int kWidth = 256;

std::vector<DType> writable_types() {
  std::vector<DType> types;
  for (const FileType& file_type : file_types()) {
    if (!file_type.is_mix && is_quantized(file_type.type)) types.push_back(file_type.type);
  }
  return types;
}

/// Inputs with a few strong common directions, and every 29th column far larger than the rest.
Matrix lifelike_inputs(int rows, unsigned seed, ThreadPool& pool) {
  Matrix inputs = normal_matrix(rows, kWidth, seed);
  add_product(normal_matrix(rows, 24, seed + 1), Panels::of_rows(normal_matrix(kWidth, 24, 0)),
              inputs, pool);
  std::vector<float> sizes(kWidth, 1);
  for (int i = 0; i < kWidth; i += 29) sizes[i] = 12;
  scale_columns(inputs, sizes);
  return inputs;
}

class RoundingTest : public testing::TestWithParam<DType> {};

TEST_P(RoundingTest, EncodingUndoesDecoding) {
  std::mt19937 random;
  std::vector<std::byte> stored(info(GetParam()).block_bytes);
  std::vector<std::byte> again(stored.size());
  for (int trial = 0; trial < 20; ++trial) {
    for (std::byte& byte : stored) byte = static_cast<std::byte>(random());
    QuantBlock block;
    decode_block(GetParam(), stored.data(), block);
    encode_block(GetParam(), block, again.data());
    ASSERT_EQ(again, stored);
  }
}

TEST_P(RoundingTest, TheStoredRowsHaveTheLossThatTheSearchReported) {
  const Matrix weights = normal_matrix(21, kWidth, 1, 0.02F);
  std::vector<std::byte> stored(storage_bytes(GetParam(), 21 * kWidth));
  const double loss = round_rows(weights, {GetParam()}, stored.data());
  EXPECT_NEAR(squared_norm(rounding_errors(weights, {GetParam()}).values()), loss, loss * 1e-3);
  // Evenly spread errors over a range of five deviations.
  const double step = 5 * 0.02 / ((1 << quant_scheme(GetParam()).bits) - 1);
  EXPECT_LT(loss, 21 * kWidth * step * step / 12);
}

TEST_P(RoundingTest, ZerosConstantsAndExtremesStayFinite) {
  Matrix weights = normal_matrix(6, kWidth, 2);
  scale_rows(weights, std::array{0.0F, 1e-12F, 1e-5F, 1e4F, 0.0F, 0.0F});
  std::fill_n(weights[4], kWidth, 0.25F);
  weights[5][77] = -3;
  const Matrix errors = rounding_errors(weights, {GetParam()});
  const auto kept = [&](int row) {
    return squared_norm(errors.view().row(row)) / (squared_norm(weights.view().row(row)) + 1e-99);
  };
  EXPECT_EQ(kept(0), 0);
  EXPECT_LE(kept(1), 1);
  EXPECT_LE(kept(2), 1);
  EXPECT_LT(kept(3), 0.15);
  EXPECT_LT(kept(4), 0.01);
  EXPECT_LT(kept(5), 0.01);
}

TEST_P(RoundingTest, CalibrationLowersTheErrorOnUnseenInputs) {
  ThreadPool pool(1);
  Hessian hessian(kWidth);
  hessian.add(lifelike_inputs(600, 10, pool), pool);
  const ErrorMetric metric(std::move(hessian), Grid(GetParam()).run, pool);
  Matrix weights = normal_matrix(32, kWidth, 3);
  // Large weights on small inputs coarsen their neighbours' steps, unless they are scaled down.
  std::vector<float> sizes(kWidth, 1);
  for (int i = 5; i < kWidth; i += 29) sizes[i] = 5;
  scale_columns(weights, sizes);
  const Panels unseen = Panels::of_rows(lifelike_inputs(100, 20, pool));
  const auto output_error = [&](const Rounding& how) {
    return squared_norm(product(rounding_errors(weights, how), unseen, pool).values());
  };
  std::vector<int> sources(kWidth);
  std::iota(sources.begin(), sources.end(), 0);
  const std::array readers = {InputReader{weights, GetParam()}};
  const std::vector<float> scales =
      choose_column_scales(readers, metric, balance_columns(readers, metric, sources), pool);
  const double compensated = output_error({GetParam(), &metric});
  EXPECT_LT(compensated, 0.5 * output_error({GetParam()}));
  EXPECT_LT(output_error({GetParam(), &metric, scales}), 0.9 * compensated);
}

INSTANTIATE_TEST_SUITE_P(, RoundingTest, testing::ValuesIn(writable_types()), [](const auto& test) {
  return std::string(tokenmill::info(test.param).name);
});

TEST(Lanes, RoundToHalvesAsTheScalarConversionDoes) {
  const Matrix numbers = normal_matrix(1, 2000, 4);
  for (int i = 0; i < numbers.columns(); ++i) {
    const float number = std::ldexp(numbers[0][i], i % 42 - 28);
    ASSERT_EQ(nearest_half(number)[i % Lanes::kCount], half_to_float(float_to_half(number)));
  }
  EXPECT_EQ(nearest_half(1e9F)[0], kMaxHalf);
}

TEST(TypePlan, SpendsTheBudgetWhereItGainsMost) {
  const auto matrix = [](const char* name, int rows) {
    return FileTensor{{name, DType::f32, {rows, 32}},
                      {{name, rows, 32, TensorSpec::Kind::projection}}};
  };
  const auto costs_of = [](double size) {
    return std::vector<TypeCost>{{DType::q4_0, size}, {DType::q5_0, size / 4}, {DType::q8_0, 0}};
  };
  const TypeCosts costs = {{"a", costs_of(1)}, {"b", costs_of(100)}, {"c", costs_of(20)}};
  const auto plan = [&](size_t spare) {
    std::vector tensors = {matrix("a", 1), matrix("b", 1), matrix("c", 10)};
    plan_within(12 * 18 + spare, costs, tensors);
    return std::vector{tensors[0].type, tensors[1].type, tensors[2].type};
  };
  EXPECT_EQ(plan(3), (std::vector{DType::q4_0, DType::q4_0, DType::q4_0}));
  EXPECT_EQ(plan(16), (std::vector{DType::q4_0, DType::q8_0, DType::q4_0}));
  EXPECT_EQ(plan(56), (std::vector{DType::q4_0, DType::q8_0, DType::q5_0}));
  EXPECT_EQ(plan(1000), (std::vector{DType::q8_0, DType::q8_0, DType::q8_0}));
}

}  // namespace
}  // namespace tokenmill::quantize
