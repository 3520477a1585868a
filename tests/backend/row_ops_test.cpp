#include <array>
#include <map>

#include "backend/op_suite.h"

namespace tokenmill {
namespace {

/// The result of each op that has no file of its own, by name.
using RowResults = std::map<std::string, std::vector<float>>;

struct RowProblem {
  static constexpr int kRows = 230;  // More values than one task scales.
  static constexpr int kWidth = 75;  // It fills no vector.
  static constexpr float kEpsilon = 0.1F;

  RowProblem() {
    // Rows far from zero, on which the two norms differ.
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] += static_cast<float>(i / kWidth % 5);
    for (float& weight : weights) weight /= 4;
  }

  static int position(int row) { return row * 7 % kWidth; }

  /// Rows [first, first + rows) of every op's result.
  RowResults run(const Subject* subject, int threads, int first, int rows) const {
    const TestBackend backend(subject, threads);
    Backend& ops = *backend.ops;
    ops.load_matrices(std::array{float_matrix(weights, kWidth)}, {});
    ops.reserve_scratch(rows);
    const Norm rms{ops.load_vector(gains), kEpsilon};
    const Norm centred{rms.weight, kEpsilon, ops.load_vector(biases)};
    const Linear plain{MatrixId{0}};
    const Linear biased{MatrixId{0}, centred.bias};
    const BufferId source = backend.buffer_of(inputs, kWidth);
    const auto input = [&](std::optional<Norm> norm) {
      return LinearInput{"", source, first, rows, norm};
    };
    std::map<std::string, BufferId> buffers;
    const auto output = [&](const std::string& name) {
      const auto start = std::span(starts).subspan(first * kWidth, rows * kWidth);
      return buffers[name] = backend.buffer_of(start, kWidth);
    };
    Batch batch;
    batch.tokens.resize(rows);
    for (int row = 0; row < rows; ++row) batch.positions.push_back(position(first + row));
    const std::array outputs = {LinearOutput{biased, output("gelu"), false, Activation::gelu_tanh},
                                LinearOutput{biased, output("silu"), false, Activation::silu},
                                LinearOutput{plain, output("product")},
                                LinearOutput{plain, output("accumulated"), true}};
    for (const char* name :
         {"gated gelu", "add", "add rms", "add centred", "scale", "cap", "positions"})
      output(name);

    ops.begin_step(batch);
    ops.linear(input(centred), outputs);
    ops.gated_linear(input(centred), {biased, plain, Activation::gelu_tanh}, buffers["gated gelu"]);
    ops.add(input({}), 0.25F, buffers["add"]);
    ops.add(input(rms), 1, buffers["add rms"]);
    ops.add(input(centred), -3, buffers["add centred"]);
    ops.scale(buffers["scale"], rows, 1.7F, 0);
    ops.scale(buffers["cap"], rows, 20, 30);
    ops.add_positions(MatrixId{0}, buffers["positions"]);
    RowResults results;
    for (const auto& [name, buffer] : buffers) results[name] = backend.read(buffer, rows);
    return results;
  }

  RowResults define(int rows) const {
    RowResults results;
    for (int row = 0; row < rows; ++row) {
      const float* x = &inputs[row * kWidth];
      const double mean = std::accumulate(x, x + kWidth, 0.0) / kWidth;
      const double square = std::inner_product(x, x + kWidth, x, 0.0) / kWidth;
      std::vector<double> centred(kWidth);
      for (int i = 0; i < kWidth; ++i) {
        centred[i] =
            (x[i] - mean) / std::sqrt(square - mean * mean + kEpsilon) * gains[i] + biases[i];
      }
      for (int i = 0; i < kWidth; ++i) {
        const double start = starts[row * kWidth + i];
        const double product =
            std::inner_product(centred.begin(), centred.end(), &weights[i * kWidth], 0.0);
        const double y = product + biases[i];
        const double gelu = 0.5 * y * (1 + std::tanh(0.7978845608 * y * (1 + 0.044715 * y * y)));
        results["gelu"].push_back(gelu);
        results["silu"].push_back(y / (1 + std::exp(-y)));
        results["product"].push_back(product);
        results["accumulated"].push_back(start + product);
        results["gated gelu"].push_back(gelu * product);
        results["add"].push_back(start + x[i] / 4);
        results["add rms"].push_back(start + x[i] / std::sqrt(square + kEpsilon) * gains[i]);
        results["add centred"].push_back(start - 3 * centred[i]);
        results["scale"].push_back(start * 1.7);
        results["cap"].push_back(30 * std::tanh(start * 20 / 30));
        results["positions"].push_back(start + weights[position(row) * kWidth + i]);
      }
    }
    return results;
  }

  std::vector<float> inputs = normal_values(kRows * kWidth, 1);
  std::vector<float> starts = normal_values(kRows * kWidth, 2);  ///< What the outputs hold before.
  std::vector<float> weights = normal_values(kWidth * kWidth, 3);
  std::vector<float> gains = normal_values(kWidth, 4);
  std::vector<float> biases = normal_values(kWidth, 5);
};

void expect_close(const RowResults& actual, const RowResults& expected, double tolerance) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, values] : expected) {
    EXPECT_LT(relative_error(actual.at(name), values), tolerance) << name;
  }
}

TEST(ReferenceRowOps, MatchTheirDefinitions) {
  const RowProblem problem;
  expect_close(problem.run(nullptr, 1, 0, 10), problem.define(10), kSummationError);
}

class RowOpsTest : public testing::TestWithParam<const Subject*> {
 protected:
  RowProblem problem_;
};

TEST_P(RowOpsTest, MatchTheReference) {
  expect_close(problem_.run(GetParam(), 2, 3, 21), problem_.run(nullptr, 1, 3, 21),
               std::max(kSummationError, GetParam()->rounding));
}

TEST_P(RowOpsTest, ARowHasTheSameBitsInAnyBatchOnAnyThreads) {
  constexpr int kWidth = RowProblem::kWidth;
  const RowResults whole = problem_.run(GetParam(), 3, 0, RowProblem::kRows);
  for (const auto& [first, rows] : {std::pair{0, 1}, {5, 2}, {9, 13}, {210, 20}}) {
    for (const auto& [name, part] : problem_.run(GetParam(), 1 + rows % 2, first, rows)) {
      EXPECT_TRUE(same_bits(part, std::span(whole.at(name)).subspan(first * kWidth, part.size())))
          << name << " " << rows;
    }
  }
}

TEST_P(RowOpsTest, TheCapHoldsAtTheExtremesAndHidesNoNan) {
  const TestBackend backend(GetParam());
  const BufferId id = backend.buffer_of(std::array{0.0F, 1e30F, -INFINITY, NAN}, 4);
  const Batch batch{{0}, {0}};
  backend.ops->begin_step(batch);
  backend.ops->scale(id, 1, 1, 30);
  const std::vector<float> capped = backend.read(id, 1);
  EXPECT_EQ(capped[0], 0);
  EXPECT_FLOAT_EQ(capped[1], 30);
  EXPECT_FLOAT_EQ(capped[2], -30);
  EXPECT_TRUE(std::isnan(capped[3]));
}

INSTANTIATE_TEST_SUITE_P(Ops, RowOpsTest, testing::ValuesIn(each_subject()), subject_name);

}  // namespace
}  // namespace tokenmill
