#include <array>

#include "backend/op_suite.h"
#include "backend/rotated_rows.h"

namespace tokenmill {
namespace {

/// One block, a power of two, and sizes with a short group and an odd number of blocks.
constexpr std::array kRotatedWidths = {64, 512, 576, 960};

std::vector<float> rounded_by_reference(const MatrixSource& source) {
  const TestBackend backend(nullptr);
  Batch batch;
  batch.tokens.resize(source.tensor.rows);
  std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
  backend.ops->load_matrices({&source, 1}, {});
  const BufferId output = backend.ops->allocate_buffer(batch.rows(), source.tensor.columns);
  backend.ops->begin_step(batch);
  backend.ops->embed(MatrixId{0}, output);
  return backend.read(output, batch.rows());
}

TEST(Rotation, KeepsProductsAndIsUndone) {
  for (const int width : kRotatedWidths) {
    const std::vector<float> a = normal_values(width, 1);
    const std::vector<float> b = normal_values(width, 2);
    std::vector<float> turned_a = a;
    std::vector<float> turned_b = b;
    rotate_row(turned_a);
    rotate_row(turned_b);
    EXPECT_NEAR(std::inner_product(turned_a.begin(), turned_a.end(), turned_b.begin(), 0.0),
                std::inner_product(a.begin(), a.end(), b.begin(), 0.0), 1e-4);
    unrotate_row(turned_a, std::vector(width, 1.0F).data());
    EXPECT_LT(relative_error(turned_a, a), kSummationError);
  }
}

TEST(Rotation, SpreadsAnOutlierAndAConstant) {
  for (const int width : kRotatedWidths) {
    for (const int place : {-1, 0, 37, width - 1}) {
      std::vector<float> row(width, place < 0 ? 1 : 0);
      if (place >= 0) row[place] = std::sqrt(static_cast<float>(width));
      rotate_row(row);
      for (const float value : row) ASSERT_LT(std::abs(value), 5) << width << " " << place;
    }
  }
}

TEST(RotatedWeights, LoseAboutAsMuchAsTheirBitsImply) {
  const std::vector<float> values = normal_values(40 * 576, 1);
  const auto error_of = [&](DType type) {
    return relative_error(rounded_by_reference(float_matrix(values, 576, type)), values);
  };
  EXPECT_LT(error_of(DType::rotated_int8), 0.028 / std::sqrt(12));
  EXPECT_LT(error_of(DType::rotated_int4), 0.95 * error_of(DType::q4_0));
}

TEST(RotatedWeights, RowsOfOneValueOrNoneSurvive) {
  std::vector<float> values(4 * 128);
  values[128] = 1;  // Rotated, it is a constant.
  values[2 * 128 + 64] = -3e20F;
  values[3 * 128 + 5] = 1e-20F;
  for (const DType type : {DType::rotated_int8, DType::rotated_int4}) {
    const std::vector<float> rounded = rounded_by_reference(float_matrix(values, 128, type));
    for (int row = 0; row < 4; ++row) {
      const auto part = [&](const auto& all) { return std::span(all).subspan(row * 128, 128); };
      EXPECT_LT(relative_error(part(rounded), part(values)), 0.1) << row;
    }
  }
}

TEST(RotatedWeights, LevelsKeepTheBoundsThatTheKernelsRelyOn) {
  for (unsigned seed = 0; seed < 500; ++seed) {
    std::vector<float> values = normal_values(kRotatedInputs, seed);
    for (float& value : values)
      value = seed % 3 == 0 ? std::copysign(1.0F, value) : value + seed % 5;
    for (const DType type : {DType::rotated_int8, DType::rotated_int4}) {
      std::array<float, kRotatedInputs> levels{};
      dequantize_rotated(type, quantize_rotated(type, values.data(), rotated_scale(type, values)),
                         1, levels.data());
      std::array<float, 4> squares{};
      for (int i = 0; i < kRotatedInputs; ++i) {
        ASSERT_TRUE(levels[i] >= -128 && levels[i] <= 127);
        squares[i / 32 * 2 + lane_of(i)] += levels[i] * levels[i];
      }
      if (type == DType::rotated_int4) continue;
      ASSERT_LE(std::ranges::max(squares), kMaxLaneNorm * kMaxLaneNorm);
    }
  }
}

class RotatedTest : public testing::TestWithParam<std::tuple<const Subject*, DType>> {
 protected:
  static constexpr int kOutputs = 85;  // Five panels and a part of one.

  MatrixSource source(int width) const {
    MatrixSource made = float_matrix(std::span(weights_).first(kOutputs * width), width, type_);
    if (!is_smoothed_) return made;
    made.smoothing = [width](ThreadPool&) {
      std::vector<float> factors(width, 1);
      for (int i = 3; i < width; i += 50) factors[i] = 0.3F;
      return factors;
    };
    return made;
  }

  std::vector<float> multiply(const Subject* subject, std::span<const float> inputs, int width,
                              int threads = 1) const {
    const TestBackend backend(subject, threads);
    const int rows = static_cast<int>(inputs.size()) / width;
    backend.ops->load_matrices(std::array{source(width)}, {});
    backend.ops->reserve_scratch(rows);
    const BufferId output = backend.ops->allocate_buffer(rows, kOutputs);
    backend.ops->linear({"", backend.buffer_of(inputs, width), 0, rows},
                        std::array{LinearOutput{{MatrixId{0}}, output}});
    return backend.read(output, rows);
  }

  const Subject* subject_ = std::get<0>(GetParam());
  DType type_ = std::get<1>(GetParam());
  std::vector<float> weights_ = normal_values(kOutputs * 960, 1);
  bool is_smoothed_ = true;
};

TEST_P(RotatedTest, MatchesTheReference) {
  // AVX2 rounds the inputs of 4-bit weights to 68 levels each way, not 127.
  const bool is_coarse = subject_->name == "avx2" && type_ == DType::rotated_int4;
  for (const int width : kRotatedWidths) {
    const std::vector<float> inputs = normal_values(21 * width, 2);
    EXPECT_LT(relative_error(multiply(subject_, inputs, width), multiply(nullptr, inputs, width)),
              kActivationError * (is_coarse ? 127.0 / 68 : 1))
        << width;
  }
}

TEST_P(RotatedTest, NoSumOverflowsWhenInputsFollowTheWeights) {
  constexpr int kWidth = 512;
  is_smoothed_ = false;
  // Once rotated, rows are random, or runs and pairs of one sign, or a few values among zeros.
  for (int row = 8; row < kOutputs; ++row) {
    const std::span values = std::span(weights_).subspan(row * kWidth, kWidth);
    for (int i = 0; i < kWidth; ++i) {
      values[i] = (row % 2 == 0 ? 1.0F : -1.0F) * (i / (1 << row % 3) % (row / 6) == 0 ? 1.0F : 0);
    }
    unrotate_row(values, std::vector(kWidth, 1.0F).data());
  }
  const auto inputs = std::span(weights_).first(kOutputs * kWidth);
  const std::vector<float> actual = multiply(subject_, inputs, kWidth);
  const std::vector<float> expected = multiply(nullptr, inputs, kWidth);
  // Equal inputs all round the same way, by up to half a step in 37. An overflow is off by more
  // than a whole lane's sum.
  for (int row = 0; row < kOutputs; ++row) {
    const auto part = [&](const auto& all) {
      return std::span(all).subspan(row * kOutputs, kOutputs);
    };
    EXPECT_LT(relative_error(part(actual), part(expected)), 0.5 / 37) << row;
  }
}

TEST_P(RotatedTest, ARowHasTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr int kWidth = 320;
  const std::vector<float> inputs = normal_values(200 * kWidth, 3);
  const std::vector<float> whole = multiply(subject_, inputs, kWidth, 3);
  int first = 0;
  for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 32, 77}) {
    const auto part = multiply(subject_, std::span(inputs).subspan(first * kWidth, rows * kWidth),
                               kWidth, 1 + rows % 4);
    EXPECT_TRUE(same_bits(part, std::span(whole).subspan(first * kOutputs, rows * kOutputs)))
        << rows;
    first += rows;
  }
}

TEST_P(RotatedTest, ARowOfNanOrOfZerosStaysSoAndHarmsNoOther) {
  constexpr int kWidth = 192;
  std::vector<float> inputs = normal_values(6 * kWidth, 4);
  const std::vector<float> clean = multiply(subject_, inputs, kWidth);
  inputs[7] = NAN;
  std::fill_n(&inputs[kWidth], kWidth, 0);
  const std::vector<float> spoilt = multiply(subject_, inputs, kWidth);
  for (int i = 0; i < kOutputs; ++i) {
    EXPECT_TRUE(std::isnan(spoilt[i]));
    EXPECT_EQ(spoilt[kOutputs + i], 0);
  }
  EXPECT_TRUE(
      same_bits(std::span(spoilt).subspan(2 * kOutputs), std::span(clean).subspan(2 * kOutputs)));
}

TEST_P(RotatedTest, HoldsTheSameWeightsAsTheReference) {
  for (const int width : kRotatedWidths) {
    const TestBackend backend(subject_);
    Batch batch;
    batch.tokens.resize(kOutputs);
    std::iota(batch.tokens.begin(), batch.tokens.end(), 0);
    backend.ops->load_matrices(std::array{source(width)}, {});
    const BufferId output = backend.ops->allocate_buffer(kOutputs, width);
    backend.ops->begin_step(batch);
    backend.ops->embed(MatrixId{0}, output);
    EXPECT_TRUE(same_bits(backend.read(output, kOutputs), rounded_by_reference(source(width))));
  }
}

TEST_P(RotatedTest, ProductsOfOneInputMayEachSmoothIt) {
  constexpr int kWidth = 128;
  constexpr int kRows = 5;
  std::vector<MatrixSource> sources(3, source(kWidth));
  sources[1].smoothing = nullptr;
  const TestBackend backend(subject_);
  backend.ops->load_matrices(sources, {});
  backend.ops->reserve_scratch(kRows);
  std::array<LinearOutput, 3> outputs{};
  for (int i = 0; i < 3; ++i)
    outputs[i] = {{MatrixId{i}}, backend.ops->allocate_buffer(kRows, kOutputs)};
  const std::vector<float> inputs = normal_values(kRows * kWidth, 2);
  backend.ops->linear({"", backend.buffer_of(inputs, kWidth), 0, kRows}, outputs);
  for (int i = 0; i < 3; ++i) {
    is_smoothed_ = i != 1;
    EXPECT_TRUE(
        same_bits(backend.read(outputs[i].buffer, kRows), multiply(subject_, inputs, kWidth)));
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, RotatedTest,
                         testing::Combine(testing::ValuesIn(each_subject()),
                                          testing::Values(DType::rotated_int8,
                                                          DType::rotated_int4)),
                         [](const auto& each) {
                           return std::get<0>(each.param)->name + "_" +
                                  std::string(tokenmill::info(std::get<1>(each.param)).name);
                         });

}  // namespace
}  // namespace tokenmill
