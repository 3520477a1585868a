#include <array>

#include "backend/op_suite.h"

namespace tokenmill {
namespace {

constexpr int kDeltaLength = 45;

/// Sizes that fill no vector in both orders of heads, and those of real models, and wider keys.
constexpr std::array<RecurrentShape, 4> kDeltaShapes = {{{2, 6, 11, 21, 4, false},
                                                         {3, 6, 8, 5, 2, true},
                                                         {1, 2, 128, 128, 4, false},
                                                         {1, 1, 132, 6, 3, false}}};

/// A layer's weights, and its inputs for several texts.
struct DeltaProblem {
  enum Input { channels, gates, strengths, decays };
  static constexpr float kEpsilon = 1e-6F;

  explicit DeltaProblem(const RecurrentShape& sizes) : shape(sizes) {
    // From heads that forget at once to heads that hardly do.
    for (int head = 0; head < shape.value_heads; ++head)
      rates.push_back(-0.02F * std::pow(6.0F, head));
  }

  int value_width() const { return shape.value_heads * shape.value_dim; }

  std::span<const float> input(Input kind, int text, int position) const {
    static const std::vector<float> kNoise = normal_values(1 << 16, 4);
    const std::array widths = {shape.channels(), value_width(), shape.value_heads,
                               shape.value_heads};
    return std::span(kNoise).subspan(((text * 64 + position) * 4 + kind) * 37, widths[kind]);
  }

  /// Channels [first, first + count) after the convolution, at a length unless that is 0.
  std::vector<double> convolved(int position, int first, int count, double length) const {
    std::vector<double> values(count);
    double squares = 0;
    for (int i = 0; i < count; ++i) {
      for (int back = 0; back < shape.conv_width && back <= position; ++back) {
        values[i] += input(channels, 0, position - back)[first + i] *
                     taps[(first + i + 1) * shape.conv_width - 1 - back];
      }
      values[i] /= 1 + std::exp(-values[i]);
      squares += values[i] * values[i];
    }
    if (length == 0) return values;
    for (double& value : values) value *= length / std::sqrt(squares + 1e-6);
    return values;
  }

  /// Text 0, with no state: each position recalls from the keys and changes of those before it.
  std::vector<float> define() const {
    const int dim = shape.key_dim;
    const int size = shape.value_dim;
    std::vector<float> result(kDeltaLength * value_width());
    for (int head = 0; head < shape.value_heads; ++head) {
      const int key_head =
          shape.tiled_heads ? head % shape.key_heads : head * shape.key_heads / shape.value_heads;
      std::vector<std::vector<double>> keys;
      std::vector<std::vector<double>> changes;
      const auto recall = [&](const std::vector<double>& cue) {
        std::vector<double> sum(size);
        for (size_t earlier = 0; earlier < changes.size(); ++earlier) {
          const double match =
              std::inner_product(cue.begin(), cue.end(), keys[earlier].begin(), 0.0);
          for (int i = 0; i < size; ++i) sum[i] += match * changes[earlier][i];
        }
        return sum;
      };
      for (int position = 0; position < kDeltaLength; ++position) {
        const double decay = std::pow(
            1 + std::exp(double{input(decays, 0, position)[head]} + biases[head]), rates[head]);
        for (std::vector<double>& change : changes) {
          for (double& value : change) value *= decay;
        }
        keys.push_back(convolved(position, (shape.key_heads + key_head) * dim, dim, 1));
        std::vector<double> change =
            convolved(position, 2 * shape.key_heads * dim + head * size, size, 0);
        const std::vector<double> known = recall(keys.back());
        for (int i = 0; i < size; ++i) {
          change[i] = (change[i] - known[i]) / (1 + std::exp(-input(strengths, 0, position)[head]));
        }
        changes.push_back(change);
        const auto answer = recall(convolved(position, key_head * dim, dim, std::pow(dim, -0.5)));
        const double square = std::inner_product(answer.begin(), answer.end(), answer.begin(), 0.0);
        for (int i = 0; i < size; ++i) {
          const double gate = input(gates, 0, position)[head * size + i];
          result[position * value_width() + head * size + i] =
              answer[i] / std::sqrt(square / size + kEpsilon) * gains[i] * gate /
              (1 + std::exp(-gate));
        }
      }
    }
    return result;
  }

  RecurrentShape shape;
  std::vector<float> rates;
  std::vector<float> biases = normal_values(shape.value_heads, 1);
  std::vector<float> taps = normal_values(shape.channels() * shape.conv_width, 2);
  std::vector<float> gains = normal_values(shape.value_dim, 3);
};

/// One sequence's part of a step. States are named by number.
struct DeltaPiece {
  int first;
  int end;
  int folded;
  int fold_to;
  int source = 0;
  int target = 0;
  int text = 0;
  int wrong_from = kDeltaLength;  ///< Rows from here on are a draft from another text.
};

/// Two layers, of which the first gets other inputs, over states in small scattered blocks.
class DeltaRun {
 public:
  DeltaRun(const Subject* subject, const DeltaProblem& problem, int threads)
      : backend_(subject, threads), problem_(problem) {
    constexpr int kStates = 4;
    constexpr int kRows = 2 * kDeltaLength;
    Backend& ops = *backend_.ops;
    ops.load_matrices({}, {});
    ops.reserve_scratch(kRows);
    const AttentionShape shape{3, 1, 1, 16, 1, 2, problem.shape};
    state_blocks_ = ops.state_blocks(shape);
    blocks_.resize(kStates * state_blocks_);
    std::iota(blocks_.begin(), blocks_.end(), 0);
    std::shuffle(blocks_.begin(), blocks_.end(), std::mt19937(threads));
    const auto buffer = [&](DeltaProblem::Input kind) {
      return ops.allocate_buffer(kRows, static_cast<int>(problem.input(kind, 0, 0).size()));
    };
    layer_ = {ops.allocate_kv_cache(shape, static_cast<int>(blocks_.size()), kDeltaLength),
              0,
              buffer(DeltaProblem::channels),
              buffer(DeltaProblem::gates),
              buffer(DeltaProblem::strengths),
              buffer(DeltaProblem::decays),
              ops.load_vector(problem.rates),
              ops.load_vector(problem.biases),
              ops.load_vector(problem.taps),
              {ops.load_vector(problem.gains), DeltaProblem::kEpsilon}};
    output_ = buffer(DeltaProblem::gates);
  }

  /// The second layer's output for all of the step's rows.
  std::vector<float> step(const std::vector<DeltaPiece>& pieces) {
    Backend& ops = *backend_.ops;
    Batch batch;
    for (const DeltaPiece& piece : pieces) {
      const auto table = static_cast<int>(batch.blocks.size());
      batch.blocks.insert(batch.blocks.end(), blocks_for(piece.end), kNoBlock);
      const int source = list_state(batch, piece.first == 0 ? -1 : piece.source);
      batch.sequences.push_back(
          {batch.rows(),
           piece.end - piece.first,
           table,
           {source, list_state(batch, piece.target), piece.folded, piece.fold_to}});
      for (int position = piece.first; position < piece.end; ++position)
        batch.positions.push_back(position);
      batch.tokens.resize(batch.positions.size());
    }
    ops.begin_step(batch);
    const std::array buffers = {layer_.channels, layer_.gates, layer_.strengths, layer_.decays};
    for (layer_.layer = 0; layer_.layer < 2; ++layer_.layer) {
      for (int kind = 0; kind < 4; ++kind) {
        std::vector<float> values;
        for (const DeltaPiece& piece : pieces) {
          for (int position = piece.first; position < piece.end; ++position) {
            const int text = layer_.layer == 0 ? 3 : position >= piece.wrong_from ? 2 : piece.text;
            append(values, problem_.input(static_cast<DeltaProblem::Input>(kind), text, position));
          }
        }
        ops.write(buffers[kind], values);
      }
      ops.delta_rule(layer_, output_);
    }
    return backend_.read(output_, batch.rows());
  }

  std::vector<float> whole(int text = 0) {
    return step({{.end = kDeltaLength, .fold_to = kDeltaLength, .text = text}});
  }

 private:
  int list_state(Batch& batch, int state) const {
    for (int i = 0; i < state_blocks_; ++i) {
      batch.blocks.push_back(state < 0 ? kNoBlock : blocks_[state * state_blocks_ + i]);
    }
    return static_cast<int>(batch.blocks.size()) - state_blocks_;
  }

  TestBackend backend_;
  const DeltaProblem& problem_;
  int state_blocks_ = 0;
  std::vector<BlockId> blocks_;
  DeltaRule layer_{};
  BufferId output_{};
};

/// Rounding errors pass through the norm of an output that may have mostly cancelled.
constexpr double kRecurrenceError = 5 * kSummationError;

TEST(ReferenceDeltaRule, MatchesItsDefinition) {
  for (const RecurrentShape& shape : std::span(kDeltaShapes).first(2)) {
    const DeltaProblem problem(shape);
    EXPECT_LT(relative_error(DeltaRun(nullptr, problem, 1).whole(), problem.define()),
              kRecurrenceError);
  }
}

/// The reference keeps states too, so it is one of the parameters.
class DeltaRuleTest : public testing::TestWithParam<const Subject*> {
 protected:
  void SetUp() override {
    if (GetParam() != nullptr && !GetParam()->delta_rule) GTEST_SKIP() << "it has no delta rule";
  }
};

TEST_P(DeltaRuleTest, MatchesTheReference) {
  if (GetParam() == nullptr) GTEST_SKIP() << "it is the reference";
  for (const RecurrentShape& shape : kDeltaShapes) {
    const DeltaProblem problem(shape);
    EXPECT_LT(relative_error(DeltaRun(GetParam(), problem, 2).whole(),
                             DeltaRun(nullptr, problem, 1).whole()),
              kRecurrenceError)
        << shape.key_dim;
  }
}

TEST_P(DeltaRuleTest, StepsDraftsAndMovesChangeNoBit) {
  std::mt19937 random(1);
  const auto between = [&](int low, int high) {
    return low + static_cast<int>(random() % (high - low + 1));
  };
  // An emulated GPU is slow.
  const int trials = GetParam() != nullptr && GetParam()->name == "cuda" ? 4 : 24;
  for (const RecurrentShape& shape : kDeltaShapes) {
    const DeltaProblem problem(shape);
    const std::vector<float> whole = DeltaRun(GetParam(), problem, 1).whole();
    DeltaRun run(GetParam(), problem, 3);
    for (int trial = 0; trial < (shape.key_dim < 100 ? trials : 2); ++trial) {
      std::vector<float> kept;
      for (DeltaPiece piece{}; piece.first < kDeltaLength;) {
        piece.end = std::min(kDeltaLength, piece.first + between(1, 1 + trial % 4 * 7));
        piece.fold_to = between(std::max(piece.folded, piece.end - kMaxUnfoldedRows), piece.end);
        piece.wrong_from = between(std::max(piece.fold_to, piece.first + 1), piece.end);
        if (between(0, 2) == 0) piece.target = between(0, 2);
        // A sequence that starts afresh goes first.
        const int other = between(1, 5);
        const std::vector<float> output = run.step({{0, other, 0, other, 3, 3, 1}, piece});
        append(kept, std::span(output).subspan(other * problem.value_width()));
        kept.resize(piece.wrong_from * problem.value_width());
        piece = {.first = piece.wrong_from,
                 .folded = piece.fold_to,
                 .source = piece.target,
                 .target = piece.target};
      }
      ASSERT_TRUE(same_bits(kept, whole)) << shape.key_dim << " " << trial;
    }
  }
}

TEST_P(DeltaRuleTest, SequencesGoOnFromOneCheckpointAndLeaveItWhole) {
  const DeltaProblem problem(kDeltaShapes[0]);
  const size_t width = problem.value_width();
  DeltaRun run(GetParam(), problem, 2);
  const std::vector<float> whole = run.whole();
  run.step({{0, 20, 0, 16}});
  for (int round = 0; round < 2; ++round) {
    const std::vector<float> output =
        run.step({{16, 30, 16, 30, 0, 1}, {19, 22, 16, 16, 0, 2}, {20, 25, 16, 18, 0, 3, 1}});
    EXPECT_TRUE(same_bits(std::span(output).first(14 * width),
                          std::span(whole).subspan(16 * width, 14 * width)));
    EXPECT_TRUE(same_bits(std::span(output).subspan(14 * width, 3 * width),
                          std::span(whole).subspan(19 * width, 3 * width)));
    EXPECT_TRUE(same_bits(run.step({{21, kDeltaLength, 16, kDeltaLength, 2, 2}}),
                          std::span(whole).subspan(21 * width)));
  }
}

std::vector<const Subject*> subjects_and_reference() {
  std::vector<const Subject*> all = each_subject();
  all.push_back(nullptr);
  return all;
}

INSTANTIATE_TEST_SUITE_P(Ops, DeltaRuleTest, testing::ValuesIn(subjects_and_reference()),
                         [](const auto& each) {
                           return each.param != nullptr ? each.param->name : "reference";
                         });

}  // namespace
}  // namespace tokenmill
