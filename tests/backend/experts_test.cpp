#include <array>

#include "backend/op_suite.h"

namespace tokenmill {
namespace {

/// One layer of experts with floating-point weights, which may be rounded as they load.
struct MixtureProblem {
  MixtureProblem(ExpertShape sizes, int row_width, DType type = DType::f32)
      : shape(sizes), width(row_width), router(normal_values(shape.count * width, 1)) {
    for (float& weight : router) weight /= 8;
    for (int i = 0; i < 3 * shape.count; ++i) {
      std::vector<float>& values =
          weights.emplace_back(normal_values(shape.intermediate_size * width, 2 + i));
      for (float& weight : values) weight /= 8;
      sources.push_back(float_matrix(values, i % 3 == 2 ? shape.intermediate_size : width, type));
    }
    sources.push_back(float_matrix(router, width));
  }

  /// The output of experts [first, end) for `inputs`.
  std::vector<float> run(const Subject* subject, std::span<const float> inputs, int threads = 2,
                         int first = 0, std::optional<int> end = {}) const {
    const TestBackend backend(subject, threads);
    Backend& ops = *backend.ops;
    const int rows = static_cast<int>(inputs.size()) / width;
    ops.load_matrices(sources, {});
    std::vector<Expert> held;
    for (int i = first; i < end.value_or(shape.count); ++i) {
      held.push_back({MatrixId{3 * i}, MatrixId{3 * i + 1}, MatrixId{3 * i + 2}});
    }
    ops.group_experts(
        {{1, 1, shape.intermediate_size}, 0, std::span(held).first(1)});  // Another layer.
    const ExpertsId id = ops.group_experts({shape, first, held});
    ops.reserve_scratch(rows);
    std::vector<float> after_a_row(width);
    append(after_a_row, inputs);
    const LinearInput input{"", backend.buffer_of(after_a_row, width), 1, rows,
                            Norm{ops.load_vector(std::vector<float>(width, 1)), 0}};
    const BufferId output = backend.buffer_of(std::vector<float>(inputs.size(), NAN), width);
    ops.mix_experts(input, {Linear{MatrixId{3 * shape.count}}}, id, output);
    return backend.read(output, rows);
  }

  static std::vector<double> times(std::span<const float> matrix, const std::vector<double>& x) {
    std::vector<double> result;
    for (size_t at = 0; at < matrix.size(); at += x.size()) {
      result.push_back(std::inner_product(x.begin(), x.end(), &matrix[at], 0.0));
    }
    return result;
  }

  std::vector<float> define(std::span<const float> row) const {
    const double size =
        std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / width);
    std::vector<double> x(row.begin(), row.end());
    for (double& value : x) value /= size;
    const std::vector<double> scores = times(router, x);
    std::vector<float> result(width);
    double total = 0;
    for (int expert = 0; expert < shape.count; ++expert) {
      int ahead = 0;
      for (int other = 0; other < shape.count; ++other) {
        ahead += std::pair(scores[other], -other) > std::pair(scores[expert], -expert) ? 1 : 0;
      }
      if (ahead < shape.chosen || !shape.normalize) total += std::exp(scores[expert]);
      if (ahead >= shape.chosen) continue;
      std::vector<double> inner = times(weights[3 * expert], x);
      const std::vector<double> up = times(weights[3 * expert + 1], x);
      for (size_t i = 0; i < up.size(); ++i) inner[i] *= up[i] / (1 + std::exp(-inner[i]));
      const std::vector<double> down = times(weights[3 * expert + 2], inner);
      for (int i = 0; i < width; ++i) result[i] += std::exp(scores[expert]) * down[i];
    }
    for (float& value : result) value /= total;
    return result;
  }

  /// Every expert gets the same score as one or more others.
  void make_ties() {
    for (size_t i = 2 * width; i < router.size(); ++i) router[i] = router[i - 2 * width];
  }

  ExpertShape shape;
  int width;
  std::vector<float> router;
  std::vector<std::vector<float>> weights;  ///< Gate, up and down of each expert.
  std::vector<MatrixSource> sources;        ///< Those, and then the router.
};

TEST(ReferenceExperts, MatchTheirDefinition) {
  for (const bool normalize : {true, false}) {
    for (const bool tied : {false, true}) {
      MixtureProblem problem({7, 2, 10, normalize}, 12);
      if (tied) problem.make_ties();
      const std::vector<float> inputs = normal_values(9 * 12, 100);
      std::vector<float> expected;
      for (int row = 0; row < 9; ++row)
        append(expected, problem.define(std::span(inputs).subspan(row * 12, 12)));
      EXPECT_LT(relative_error(problem.run(nullptr, inputs), expected), kSummationError);
    }
  }
}

class ExpertsTest : public testing::TestWithParam<const Subject*> {
 protected:
  /// The gate's and the up's errors multiply, and the down's adds to them.
  static constexpr double kRoundedError = 2 * kActivationError;

  double float_error_ = 2 * std::max(kSummationError, GetParam()->rounding);
};

TEST_P(ExpertsTest, MatchTheReference) {
  for (const ExpertShape shape :
       {ExpertShape{7, 3, 21}, {7, 2, 21, false}, {3, 3, 21}, {40, 1, 21}}) {
    MixtureProblem problem(shape, 75);
    if (!shape.normalize) problem.make_ties();
    const std::vector<float> inputs = normal_values(13 * 75, 100);
    EXPECT_LT(relative_error(problem.run(GetParam(), inputs), problem.run(nullptr, inputs)),
              float_error_)
        << shape.count << " " << shape.chosen;
  }
  for (const DType type : {DType::q8_0, DType::q4_0}) {
    const MixtureProblem problem({6, 2, 64}, 96, type);
    const std::vector<float> inputs = normal_values(13 * 96, 100);
    EXPECT_LT(relative_error(problem.run(GetParam(), inputs), problem.run(nullptr, inputs)),
              kRoundedError);
  }
}

TEST_P(ExpertsTest, EachMatrixMayHaveItsOwnTypeAndOrder) {
  if (!GetParam()->mixed_experts) GTEST_SKIP() << "it refuses such layers";
  MixtureProblem problem({4, 3, 64}, 96);
  constexpr std::array kTypes = {DType::int4, DType::int4, DType::q8_0, DType::f16, DType::q5_1};
  std::vector<TestMatrix> matrices;
  matrices.reserve(12);
  for (int i = 0; i < 12; ++i) {
    const Tensor& tensor = problem.sources[i].tensor;
    matrices.emplace_back(kTypes[i % kTypes.size()], tensor.rows, tensor.columns, i)
        .shuffle_inputs(i);
    problem.sources[i] = matrices.back().source();
  }
  const std::vector<float> inputs = normal_values(13 * 96, 100);
  EXPECT_LT(relative_error(problem.run(GetParam(), inputs), problem.run(nullptr, inputs)),
            kRoundedError);
}

TEST_P(ExpertsTest, ARowHasTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr int kWidth = 160;
  for (const DType type : {DType::f32, DType::q4_0}) {
    // Most experts get more rows than pass over the weights together.
    const MixtureProblem problem({5, 3, 96}, kWidth, type);
    const std::vector<float> inputs = normal_values(150 * kWidth, 100);
    const std::vector<float> whole = problem.run(GetParam(), inputs, 3);
    int first = 0;
    for (const int rows : {1, 2, 3, 4, 9, 31, 100}) {
      const auto part =
          problem.run(GetParam(), std::span(inputs).subspan(first, rows * kWidth), 1 + rows % 4);
      EXPECT_TRUE(same_bits(part, std::span(whole).subspan(first, part.size()))) << rows;
      first += rows * kWidth;
    }
  }
}

TEST_P(ExpertsTest, RotatedOnesMatchTheReferenceWithTheSameBitsInAnyBatch) {
  if (!GetParam()->rotated_types) GTEST_SKIP() << "it has no rotated types";
  constexpr int kWidth = 320;
  for (const DType type : {DType::rotated_int8, DType::rotated_int4}) {
    MixtureProblem problem({4, 2, 64}, kWidth, type);
    problem.sources[4].smoothing = [](ThreadPool&) { return std::vector(kWidth, 0.7F); };
    const std::vector<float> inputs = normal_values(19 * kWidth, 100);
    const std::vector<float> whole = problem.run(GetParam(), inputs);
    // AVX2 rounds the inputs of 4-bit weights to 68 levels each way, not 127.
    const bool is_coarse = GetParam()->name == "avx2" && type == DType::rotated_int4;
    EXPECT_LT(relative_error(whole, problem.run(nullptr, inputs)),
              kRoundedError * (is_coarse ? 127.0 / 68 : 1));
    for (const int rows : {1, 6}) {
      const auto part = problem.run(GetParam(), std::span(inputs).last(rows * kWidth), 3);
      EXPECT_TRUE(same_bits(part, std::span(whole).last(part.size()))) << rows;
    }
  }
}

TEST_P(ExpertsTest, TheSharesOfSeveralHoldersAddUp) {
  const MixtureProblem problem({7, 2, 21}, 75);
  // One row leaves some holder with nothing to do.
  for (const int rows : {1, 13}) {
    const std::vector<float> inputs = normal_values(rows * 75, 100);
    const std::vector<float> expected = problem.run(nullptr, inputs);
    for (const Subject* subject : std::array<const Subject*, 2>{GetParam(), nullptr}) {
      std::vector<float> sum(inputs.size());
      for (const auto& [first, end] : {std::pair{0, 3}, {3, 4}, {4, 7}}) {
        std::ranges::transform(sum, problem.run(subject, inputs, 2, first, end), sum.begin(),
                               std::plus());
      }
      EXPECT_LT(relative_error(sum, expected), float_error_);
    }
  }
}

TEST_P(ExpertsTest, NeitherARowOfNanNorAnUnchosenExpertHarmsARow) {
  MixtureProblem problem({5, 2, 21}, 75);
  // On a tie with four others, the last expert is never chosen.
  std::ranges::fill(problem.router, 0);
  std::vector<float> inputs = normal_values(6 * 75, 100);
  const std::vector<float> clean = problem.run(GetParam(), inputs);
  std::fill_n(inputs.begin(), 75, NAN);
  for (int i = 12; i < 15; ++i) std::ranges::fill(problem.weights[i], NAN);
  const std::vector<float> spoilt = problem.run(GetParam(), inputs);
  EXPECT_TRUE(same_bits(std::span(spoilt).subspan(75), std::span(clean).subspan(75)));
}

INSTANTIATE_TEST_SUITE_P(Ops, ExpertsTest, testing::ValuesIn(each_subject()), subject_name);

}  // namespace
}  // namespace tokenmill
