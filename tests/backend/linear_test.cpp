#include <array>

#include "backend/op_suite.h"

namespace tokenmill {
namespace {

constexpr std::array kWeightTypes = {DType::f32,    DType::f16,
                                     DType::bf16,   DType::q4_0,
                                     DType::q4_1,   DType::q5_0,
                                     DType::q5_1,   DType::q8_0,
                                     DType::q4_k,   DType::q5_k,
                                     DType::q6_k,   DType::q2_k,
                                     DType::q3_k,   DType::iq4_nl,
                                     DType::iq4_xs, DType::mxfp4,
                                     DType::int4,   DType::int4_asymmetric,
                                     DType::int8,   DType::int8_asymmetric};
constexpr std::array kLowBitTypes = {DType::nvfp4,  DType::iq1_s, DType::iq1_m,   DType::iq2_xxs,
                                     DType::iq2_xs, DType::iq2_s, DType::iq3_xxs, DType::iq3_s,
                                     DType::tq1_0,  DType::tq2_0, DType::q1_0,    DType::q2_0};

class LinearTest : public testing::TestWithParam<std::tuple<const Subject*, DType>> {
 protected:
  static constexpr int kOutputs = 53;  // Three panels and a part of one.

  const Subject* subject_ = std::get<0>(GetParam());
  DType type_ = std::get<1>(GetParam());
  int width_ = is_quantized(type_) ? 512 : 299;  // More than a slab, and no whole blocks.
  double float_tolerance_ = std::max(
      {kSummationError, subject_->rounding, type_ == DType::bf16 ? subject_->bf16_error : 0});
  double tolerance_ = is_quantized(type_) ? kActivationError : float_tolerance_;
  bool has_wide_codes_ = quant_scheme(type_).bits == 8 || quant_scheme(type_).levels == Levels::iq4;
  TestMatrix matrix_{type_, kOutputs, width_, 1};

  std::vector<float> multiply(const Subject* subject, std::span<const float> inputs,
                              int threads = 2, std::span<const int32_t> runs = {}) const {
    const TestBackend backend(subject, threads);
    const int rows = static_cast<int>(inputs.size()) / width_;
    backend.ops->load_matrices(std::array{matrix_.source()}, {});
    backend.ops->reserve_scratch(rows);
    const BufferId output = backend.ops->allocate_buffer(rows, kOutputs);
    backend.ops->linear({"", backend.buffer_of(inputs, width_), 0, rows},
                        std::array{LinearOutput{{MatrixId{0}}, output, false, {}, runs}});
    return backend.read(output, rows);
  }
};

TEST_P(LinearTest, MatchesTheReference) {
  const std::vector<float> inputs = normal_values(21 * width_, 2);
  EXPECT_LT(relative_error(multiply(subject_, inputs), multiply(nullptr, inputs)), tolerance_);
}

TEST_P(LinearTest, SomeRunsOfOutputsHaveTheBitsOfAll) {
  const std::vector<float> inputs = normal_values(3 * width_, 2);
  const std::vector<float> all = multiply(subject_, inputs);
  const std::vector<float> some = multiply(subject_, inputs, 2, std::array{0, 2, 3});
  for (size_t i = 0; i < all.size(); ++i) {
    if (i % kOutputs / kOutputRun == 1) continue;
    ASSERT_EQ(some[i], all[i]) << i;
  }
}

TEST_P(LinearTest, ReadsEveryWeightExactly) {
  // A block with one value in it rounds to almost exactly that value.
  std::vector<float> inputs(width_ * width_);
  for (int i = 0; i < width_; ++i) inputs[i * width_ + i] = 1;
  const double tolerance = std::max(has_wide_codes_ ? 1.0 / 4000 : 0, float_tolerance_);
  EXPECT_LT(relative_error(multiply(subject_, inputs), multiply(nullptr, inputs)), tolerance);
}

TEST_P(LinearTest, NoSumOverflowsAtTheExtremes) {
  if (!is_quantized(type_)) GTEST_SKIP() << "floating-point sums have no extremes";
  std::vector<float> inputs;
  for (const int period : {1, 2, 3, 4, 8, 16}) {
    for (const float sign : {1.0F, -1.0F}) {
      for (int i = 0; i < width_; ++i) inputs.push_back(i % period == 0 ? sign : 0);
      for (int i = 0; i < width_; ++i) inputs.push_back(i % (4 * period) < 2 ? sign : 0);
    }
  }
  // Ones round exactly, except under the bound for 8-bit weights: eight equal inputs then share a
  // sum of 255, so each may be off by half a step in 31. An overflow is off by the whole sum.
  const double tolerance = std::max(has_wide_codes_ ? 0.5 / 31 : 1e-4, float_tolerance_);
  for (const uint8_t byte : {0x00, 0x7f, 0x80, 0xff}) {
    matrix_.fill_codes(byte);
    EXPECT_LT(relative_error(multiply(subject_, inputs), multiply(nullptr, inputs)), tolerance)
        << int{byte};
  }
}

TEST_P(LinearTest, ARowHasTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr int kRows = 150;
  matrix_.shuffle_inputs(1);
  const std::vector<float> inputs = normal_values(kRows * width_, 3);
  const std::vector<float> whole = multiply(subject_, inputs, 3);
  int first = 0;
  for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 15, 77}) {
    const auto part =
        multiply(subject_, std::span(inputs).subspan(first * width_, rows * width_), 1 + rows % 4);
    EXPECT_TRUE(same_bits(part, std::span(whole).subspan(first * kOutputs, rows * kOutputs)))
        << rows;
    first += rows;
  }
}

TEST_P(LinearTest, ARowOfNanHarmsNoOther) {
  std::vector<float> inputs = normal_values(6 * width_, 4);
  const std::vector<float> clean = multiply(subject_, inputs);
  std::fill_n(inputs.begin(), width_, NAN);
  const std::vector<float> spoilt = multiply(subject_, inputs);
  EXPECT_TRUE(same_bits(std::span(spoilt).subspan(kOutputs), std::span(clean).subspan(kOutputs)));
}

TEST_P(LinearTest, FusedOpsMatchTheReference) {
  constexpr int kRows = 21;
  const TestMatrix other(DType::f16, kOutputs, width_, 5);
  const auto run = [&](const Subject* subject) {
    const TestBackend backend(subject);
    Backend& ops = *backend.ops;
    ops.load_matrices(std::array{matrix_.source(), other.source()}, {});
    ops.reserve_scratch(kRows);
    const Linear tested{MatrixId{0}, ops.load_vector(normal_values(kOutputs, 6))};
    const Linear half{MatrixId{1}, ops.load_vector(normal_values(kOutputs, 7))};
    const LinearInput input{"", backend.buffer_of(normal_values((kRows + 2) * width_, 8), width_),
                            2, kRows, Norm{ops.load_vector(normal_values(width_, 9)), 0.1F}};
    std::array<BufferId, 4> outputs{};
    for (BufferId& output : outputs)
      output = backend.buffer_of(normal_values(kRows * kOutputs, 10), kOutputs);
    ops.linear(input, std::array{LinearOutput{tested, outputs[0], true},
                                 LinearOutput{half, outputs[1]}, LinearOutput{tested, outputs[2]}});
    ops.gated_linear(input, {half, tested}, outputs[3]);
    std::vector<std::vector<float>> results;
    results.reserve(outputs.size());
    for (const BufferId output : outputs) results.push_back(backend.read(output, kRows));
    return results;
  };
  const auto actual = run(subject_);
  const auto expected = run(nullptr);
  for (size_t i = 0; i < expected.size(); ++i) {
    EXPECT_LT(relative_error(actual[i], expected[i]), i == 1 ? float_tolerance_ : tolerance_) << i;
  }
}

TEST_P(LinearTest, EmbeddingGivesTheStoredRows) {
  matrix_.shuffle_inputs(1);
  Batch batch;
  batch.tokens = {0, 15, 16, 37, kOutputs - 1};
  const auto embed = [&](const Subject* subject) {
    const TestBackend backend(subject);
    backend.ops->load_matrices(std::array{matrix_.source()}, {});
    const BufferId output = backend.ops->allocate_buffer(batch.rows(), width_);
    backend.ops->begin_step(batch);
    backend.ops->embed(MatrixId{0}, output);
    return backend.read(output, batch.rows());
  };
  if (subject_->rounding == 0) {
    EXPECT_TRUE(same_bits(embed(subject_), embed(nullptr)));
  } else {
    EXPECT_LT(relative_error(embed(subject_), embed(nullptr)), subject_->rounding);
  }
}

TEST_P(LinearTest, AMatrixScaleComesBeforeTheBias) {
  if (!subject_->low_bit_types || !is_quantized(type_) || has_separate_scales(type_))
    GTEST_SKIP() << "such a matrix has no scale of its own";
  constexpr int kRows = 6;
  const auto run = [&](TensorScale scale, float bias) {
    const TestBackend backend(subject_);
    MatrixSource source = matrix_.source();
    source.tensor.tensor_scales = {scale};
    backend.ops->load_matrices(std::array{source}, {});
    backend.ops->reserve_scratch(kRows);
    const Linear linear{MatrixId{0}, backend.ops->load_vector(std::vector(kOutputs, bias))};
    const BufferId output = backend.ops->allocate_buffer(kRows, kOutputs);
    backend.ops->linear({"", backend.buffer_of(normal_values(kRows * width_, 2), width_), 0, kRows},
                        std::array{LinearOutput{linear, output}});
    return backend.read(output, kRows);
  };
  std::vector<float> expected = run({}, 0);
  for (float& value : expected) value = value / 4 + 100;
  EXPECT_TRUE(same_bits(run({.factor = 2, .divisor = 8}, 100), expected));
}

class SeparateScalesTest : public LinearTest {};

TEST_P(SeparateScalesTest, GroupsMayHaveAnyLength) {
  const std::vector<float> inputs = normal_values(7 * width_, 2);
  for (const int group_inputs : {32, 64, 128, width_}) {
    matrix_.set_group_inputs(group_inputs);
    EXPECT_LT(relative_error(multiply(subject_, inputs), multiply(nullptr, inputs)), tolerance_)
        << group_inputs;
  }
}

TEST_P(SeparateScalesTest, ProductsOfOneInputMayEachReorderIt) {
  constexpr int kRows = 5;
  std::vector<TestMatrix> matrices(4, matrix_);
  matrices[0].shuffle_inputs(1);
  matrices[1].shuffle_inputs(2);
  matrices[2].shuffle_inputs(1);
  std::vector<MatrixSource> sources;
  sources.reserve(matrices.size());
  for (const TestMatrix& matrix : matrices) sources.push_back(matrix.source());
  const auto run = [&](const Subject* subject, const std::array<int, 3>& chosen) {
    const TestBackend backend(subject);
    backend.ops->load_matrices(sources, {});
    backend.ops->reserve_scratch(kRows);
    std::array<LinearOutput, 3> outputs{};
    for (int i = 0; i < 3; ++i) {
      outputs[i] = {{MatrixId{chosen[i]}}, backend.ops->allocate_buffer(kRows, kOutputs)};
    }
    backend.ops->linear({"", backend.buffer_of(normal_values(kRows * width_, 2), width_), 0, kRows},
                        outputs);
    std::vector<float> all;
    for (const LinearOutput& output : outputs) {
      std::ranges::copy(backend.read(output.buffer, kRows), std::back_inserter(all));
    }
    return all;
  };
  for (const std::array<int, 3> chosen : {std::array{0, 1, 2}, std::array{3, 0, 3}}) {
    EXPECT_LT(relative_error(run(subject_, chosen), run(nullptr, chosen)), tolerance_);
  }
}

std::string product_name(const testing::TestParamInfo<LinearTest::ParamType>& each) {
  return std::get<0>(each.param)->name + "_" + std::string(info(std::get<1>(each.param)).name);
}

std::vector<LinearTest::ParamType> each_product() {
  std::vector<LinearTest::ParamType> all;
  for (const Subject* subject : each_subject()) {
    for (const DType type : kWeightTypes) all.emplace_back(subject, type);
    if (!subject->low_bit_types) continue;
    for (const DType type : kLowBitTypes) all.emplace_back(subject, type);
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Ops, LinearTest, testing::ValuesIn(each_product()), product_name);
INSTANTIATE_TEST_SUITE_P(Ops, SeparateScalesTest,
                         testing::Combine(testing::ValuesIn(each_subject()),
                                          testing::Values(DType::int4, DType::int4_asymmetric,
                                                          DType::int8, DType::int8_asymmetric)),
                         product_name);

}  // namespace
}  // namespace tokenmill
