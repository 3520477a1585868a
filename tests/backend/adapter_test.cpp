#include <array>
#include <deque>

#include "backend/op_suite.h"
#include "support/random_adapter.h"

namespace tokenmill {
namespace {

class AdapterTest : public testing::TestWithParam<std::tuple<const Subject*, DType>> {
 protected:
  static constexpr int kOutputs = 85;  // More than a tile of panels, and a part of one.
  static constexpr int kRows = 140;    // More than a chunk.
  static constexpr MatrixId kGate{0};
  static constexpr MatrixId kUp{1};

  void SetUp() override {
    if (is_rotated(type_) && !subject_->rotated_types) GTEST_SKIP();
    std::mt19937 random(1);
    for (const int rank : {3, 16, 40}) {
      Adapter& adapter = adapters_.emplace_back(0);
      adapter.digest[0] = rank;
      add_random_term(adapter, kUp, Adapter::Use::product, width_, rank, kOutputs, 10, random);
      if (rank == 16) continue;
      add_random_term(adapter, kGate, Adapter::Use::product, width_, rank + 1, kOutputs, 10,
                      random);
      add_random_term(adapter, kUp, Adapter::Use::lookup, kOutputs, rank, width_, 1, random);
    }
    for (int row = 0; row < kRows; ++row) {
      const size_t choice = random() % 4;
      chosen_.push_back(choice < adapters_.size() ? &adapters_[choice] : nullptr);
    }
  }

  /// Each op's results for rows from `first` on, with these adapters.
  std::array<std::vector<float>, 4> run(const Subject* subject, int first,
                                        std::span<const Adapter* const> adapters,
                                        int threads = 2) const {
    const TestBackend backend(subject, threads);
    Backend& ops = *backend.ops;
    const auto rows = static_cast<int>(adapters.size());
    const Norm norm{ops.load_vector(normal_values(width_, 4)), 1e-5F};
    const Linear gate{kGate, ops.load_vector(normal_values(kOutputs, 5))};
    ops.load_matrices(
        std::array{float_matrix(gate_, width_, type_), float_matrix(up_, width_, type_)}, {});
    ops.reserve_scratch(rows);
    const LinearInput input{"", backend.buffer_of(inputs_, width_), first, rows, norm};
    const std::array outputs = {
        ops.allocate_buffer(rows, kOutputs),
        backend.buffer_of(std::vector<float>(static_cast<size_t>(rows) * kOutputs, 1), kOutputs),
        ops.allocate_buffer(rows, kOutputs), ops.allocate_buffer(rows, width_)};
    Batch batch{.positions = std::vector<int32_t>(rows),
                .adapters = {adapters.begin(), adapters.end()}};
    for (int row = 0; row < rows; ++row) batch.tokens.push_back((first + row) % kOutputs);
    ops.begin_step(batch);
    ops.linear(input, std::array{LinearOutput{gate, outputs[0], false, Activation::silu},
                                 LinearOutput{{kUp}, outputs[1], true}});
    ops.gated_linear(input, {gate, {kUp}}, outputs[2]);
    ops.embed(kUp, outputs[3]);
    std::array<std::vector<float>, 4> results;
    for (size_t op = 0; op < results.size(); ++op) results[op] = backend.read(outputs[op], rows);
    return results;
  }

  const Subject* subject_ = std::get<0>(GetParam());
  DType type_ = std::get<1>(GetParam());
  int width_ = is_quantized(type_) ? 256 : 75;
  std::vector<float> gate_ = normal_values(kOutputs * width_, 1);
  std::vector<float> up_ = normal_values(kOutputs * width_, 2);
  std::vector<float> inputs_ = normal_values(kRows * width_, 3);
  std::deque<Adapter> adapters_;
  std::vector<const Adapter*> chosen_;
};

TEST_P(AdapterTest, MatchesTheReference) {
  const auto expected = run(nullptr, 0, chosen_);
  const auto actual = run(subject_, 0, chosen_);
  const auto base = run(nullptr, 0, std::vector<const Adapter*>(kRows));
  const double error =
      is_quantized(type_) ? kActivationError : std::max(kSummationError, subject_->rounding);
  for (size_t op = 0; op < expected.size(); ++op) {
    // The gated result has the errors of two products.
    EXPECT_LT(relative_error(actual[op], expected[op]), op == 2 ? 2 * error : error) << op;
    EXPECT_GT(relative_error(base[op], expected[op]), 0.2) << op;
  }
}

TEST_P(AdapterTest, ARowHasTheSameBitsBesideAnyOthers) {
  const auto all = run(subject_, 0, chosen_);
  // A lone row without an adapter takes the way of a step that has none.
  const auto base_row = static_cast<int>(std::ranges::find(chosen_, nullptr) - chosen_.begin());
  for (const auto& [first, rows, threads] :
       {std::tuple(base_row, 1, 1), {0, 1, 4}, {1, 1, 3}, {2, 2, 1}, {60, 9, 7}, {117, 23, 2}}) {
    const auto some = run(subject_, first, std::span(chosen_).subspan(first, rows), threads);
    for (size_t op = 0; op < all.size(); ++op) {
      const size_t width = all[op].size() / kRows;
      EXPECT_TRUE(same_bits(some[op], std::span(all[op]).subspan(first * width, rows * width)))
          << "op " << op << " from row " << first;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, AdapterTest,
                         testing::Combine(testing::ValuesIn(each_subject()),
                                          testing::Values(DType::f32, DType::rotated_int8)),
                         [](const auto& each) {
                           const bool rotated = is_rotated(std::get<1>(each.param));
                           return std::get<0>(each.param)->name + (rotated ? "_rotated" : "_f32");
                         });

TEST(AdapterFactors, KeepBf16ValuesOfAnySizeExactly) {
  for (const float size : {0x1p-60F, 1.0F, 0x1p40F}) {
    const std::vector<float> values = {255 * size, -129 * 0x1p-28F * size};
    Adapter adapter(0);
    adapter.add({}, Adapter::Use::product, vector_tensor("a", values), vector_tensor("b", {1}), 1);
    const LowRank& term = *adapter.find({}, Adapter::Use::product);
    for (int i = 0; i < 2; ++i)
      EXPECT_EQ(term.a_at(0, i) * term.b_at(0, 0) * term.scale, values[i]);
  }
}

}  // namespace
}  // namespace tokenmill
