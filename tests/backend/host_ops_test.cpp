// The ops that only the host's back ends have, each against the reference. Transformers judges the
// reference, in tests/python/test_families.py.

#include "backend/op_suite.h"
#include "base/solo_batch.h"

namespace tokenmill {
namespace {

/// Loads what an op needs, and returns the way to run it on the first `rows` of the inputs.
using Op = std::function<BufferId(int rows)>;

struct HostOp {
  AttentionShape shape{1, 1, 1, 16};
  std::vector<MatrixSource> matrices;
  std::vector<int> input_widths;
  std::function<Op(Backend&, KvCacheId, const std::vector<BufferId>& inputs)> prepare;
  int length = 45;

  /// The outputs for one sequence, in steps of `step` rows.
  std::vector<float> run(const Subject* subject, int step, int threads,
                         KvType type = KvType::f16) const {
    const TestBackend backend(subject, threads, type);
    Backend& ops = *backend.ops;
    ops.load_matrices(matrices, {});
    std::vector<BufferId> inputs;
    inputs.reserve(input_widths.size());
    for (const int width : input_widths) inputs.push_back(ops.allocate_buffer(length, width));
    const Op op = prepare(ops, KvCacheId{}, inputs);
    ops.reserve_scratch(length);
    SoloBatch solo({.state_blocks = ops.state_blocks(shape)}, length, step);
    ops.allocate_kv_cache(shape, solo.blocks(), length);
    std::vector<std::vector<float>> values(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i)
      values[i] = normal_values(length * input_widths[i], i);
    std::vector<float> outputs;
    for (int first = 0; first < length; first += step) {
      const int rows = std::min(step, length - first);
      ops.begin_step(solo.next(std::vector<TokenId>(rows), first, 0));
      for (size_t i = 0; i < inputs.size(); ++i) {
        ops.write(inputs[i],
                  std::span(values[i]).subspan(first * input_widths[i], rows * input_widths[i]));
      }
      append(outputs, ops.read(op(rows), rows));
    }
    return outputs;
  }
};

VectorId noise_vector(Backend& ops, int count, float factor = 1, float offset = 0) {
  std::vector<float> values = normal_values(count, count + 50);
  for (float& value : values) value = value * factor + offset;
  return ops.load_vector(values);
}

class HostOpsTest : public testing::TestWithParam<const Subject*> {
 protected:
  static void check(const HostOp& op, double tolerance, KvType type = KvType::f16) {
    const std::vector<float> whole = op.run(GetParam(), op.length, 1, type);
    EXPECT_LT(relative_error(whole, op.run(nullptr, op.length, 1)), tolerance);
    EXPECT_TRUE(same_bits(op.run(GetParam(), 1, 3, type), whole));
    EXPECT_TRUE(same_bits(op.run(GetParam(), 19, 2, type), whole));
  }
};

TEST_P(HostOpsTest, RowMaps) {
  using Mode = RowMap::Mode;
  for (const Mode mode : {Mode::assign, Mode::add, Mode::multiply, Mode::scale}) {
    for (const int weights : {-1, 0, 21, 63}) {
      if (weights >= 0 && mode != Mode::assign && mode != Mode::add) continue;
      const auto prepare = [=](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
        RowMap map{{inputs[0], 3, 25}, {inputs[1], 1, 22}, 21, 3, mode};
        if (weights >= 0) map.epsilon = 0.1F;
        if (weights > 0) map.weight = noise_vector(ops, weights);
        map.factor = 0.7F;
        return [&ops, map](int rows) {
          ops.map_rows(map, rows);
          return map.output.buffer;
        };
      };
      check({.input_widths = {80, 70}, .prepare = prepare}, kSummationError);
    }
  }
}

TEST_P(HostOpsTest, LayerNormInPlaceAndClamp) {
  const auto prepare = [](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
    const Columns row = {inputs[0]};
    const RowMap norm = {row,
                         row,
                         70,
                         1,
                         RowMap::Mode::assign,
                         0.1F,
                         noise_vector(ops, 70),
                         1,
                         noise_vector(ops, 70, 0.5F, 0.2F)};
    return [&ops, norm, row](int rows) {
      ops.map_rows(norm, rows);
      ops.map_rows({row, row, 37, 1, RowMap::Mode::clamp, {}, {}, 1, {}, {-0.5F, 1}}, rows);
      return row.buffer;
    };
  };
  check({.input_widths = {70}, .prepare = prepare}, kSummationError);
}

TEST_P(HostOpsTest, ExactGelu) {
  const std::vector<float> weights = normal_values(40 * 16, 7);
  const auto prepare = [](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
    return [&ops, inputs](int rows) {
      ops.linear({"", inputs[0], 0, rows},
                 std::array{LinearOutput{{MatrixId{0}}, inputs[1], false, Activation::gelu}});
      return inputs[1];
    };
  };
  check({.matrices = {float_matrix(weights, 16)}, .input_widths = {16, 40}, .prepare = prepare},
        kSummationError);
}

TEST_P(HostOpsTest, ProductsByHead) {
  const std::vector<float> weights = normal_values(3 * 80 * 64, 7);
  const auto prepare = [](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
    return [&ops, inputs](int rows) {
      ops.linear_by_head({{inputs[0], 5, 70}, MatrixId{0}, 3}, rows, inputs[1]);
      return inputs[1];
    };
  };
  for (const DType type : {DType::f32, DType::q8_0, DType::rotated_int8}) {
    check({.matrices = {float_matrix(weights, 64, type)},
           .input_widths = {210, 240},
           .prepare = prepare,
           .length = 150},
          type == DType::f32 ? kSummationError : kActivationError);
  }
}

TEST_P(HostOpsTest, LatentAttentionOverTwoChunks) {
  const auto prepare = [](Backend& ops, KvCacheId cache,
                          const std::vector<BufferId>& inputs) -> Op {
    const Attention op{.cache = cache,
                       .layer = 1,
                       .queries = inputs[0],
                       .keys = inputs[1],
                       .values = inputs[1],
                       .rotations = inputs[2],
                       .rotated_pairs = 5,
                       .first_rotated = 32,
                       .adjacent_pairs = true};
    return [&ops, op, output = inputs[3], frequencies = noise_vector(ops, 5)](int /*rows*/) {
      ops.compute_rotations(frequencies, 1, op.rotations);
      ops.rotate_and_store(op);
      ops.attend(op, false, output);
      return output;
    };
  };
  check({.shape = {.layers = 2, .heads = 3, .kv_heads = 1, .head_dim = 42, .is_latent = true},
         .input_widths = {126, 42, 10, 126},
         .prepare = prepare,
         .length = 290},
        1e-3);
}

TEST_P(HostOpsTest, SinksInALayerThatSharesAnotherLayoutsKeysAndValues) {
  const auto prepare = [](Backend& ops, KvCacheId cache,
                          const std::vector<BufferId>& inputs) -> Op {
    const Attention source{.cache = cache,
                           .layer = 1,
                           .queries = inputs[0],
                           .keys = inputs[1],
                           .values = inputs[2],
                           .rotated_pairs = 0,
                           .layout = 1};
    Attention reader = source;
    reader.queries = inputs[3];
    std::swap(reader.keys, reader.values);
    reader.stores = false;
    reader.sinks = noise_vector(ops, 4, 2, 2);
    return [&ops, source, reader](int /*rows*/) {
      ops.rotate_and_store(source);
      ops.rotate_and_store(reader);
      ops.attend(reader, false, source.queries);
      return source.queries;
    };
  };
  const HostOp op{.shape = {.layers = 1,
                            .heads = 4,
                            .kv_heads = 1,
                            .head_dim = 16,
                            .other_layouts = {{2, 4, 2, 32}}},
                  .input_widths = {128, 64, 64, 128},
                  .prepare = prepare,
                  .length = 270};
  check(op, kSummationError, KvType::f32);
  check(op, 1e-3);
  check(op, 2e-2, KvType::int8);
}

TEST_P(HostOpsTest, MambaAndPlainConvolutions) {
  using Kind = RecurrentShape::Kind;
  for (const RecurrentShape state : {RecurrentShape{2, 6, 11, 21, 4, false, Kind::mamba2},
                                     {1, 12, 32, 16, 2, false, Kind::mamba2},
                                     {3, 3, 0, 21, 3, false, Kind::convolution}}) {
    const auto prepare = [=](Backend& ops, KvCacheId cache,
                             const std::vector<BufferId>& inputs) -> Op {
      const int heads = state.value_heads;
      const StateSpace layer{
          {cache, 1, inputs[0], noise_vector(ops, state.channels() * state.conv_width),
           noise_vector(ops, state.channels())},
          inputs[1],
          noise_vector(ops, heads, 0.05F, -0.2F),
          noise_vector(ops, heads),
          noise_vector(ops, heads, 1, 1)};
      return [&ops, layer, state, output = inputs[2]](int /*rows*/) {
        state.kind == Kind::mamba2 ? ops.state_space(layer, output)
                                   : ops.convolve(layer.convolution, output);
        return output;
      };
    };
    check({.shape = {3, 1, 1, 16, 1, 2, state},
           .input_widths = {state.channels(), state.value_heads, state.values()},
           .prepare = prepare},
          kSummationError);
  }
}

TEST_P(HostOpsTest, ExpertsWithBiasesAndARouterOfTheirOwnRows) {
  using Scoring = ExpertShape::Scoring;
  static constexpr int kCount = 12;
  const std::vector<float> weights = normal_values(40 * 40 + 3 * kCount, 9);
  std::vector<MatrixSource> matrices;
  matrices.reserve(3 * kCount + 1);
  for (int i = 0; i < 3 * kCount; ++i)
    matrices.push_back(float_matrix(std::span(weights).subspan(i, 40 * 40), 40));
  matrices.push_back(float_matrix(std::span(weights).first(kCount * 3), 3));
  for (const ExpertShape shape :
       {ExpertShape{kCount, 3, 40, true, Scoring::sigmoid, 1, 2.5F, 4, 2,
                    Activation::clamped_swiglu},
        {kCount, 2, 40, false, Scoring::sigmoid, 1, 1, 1, 1, Activation::relu_squared, false},
        {kCount, 2, 40, true, Scoring::softmax, 0.3F, 1, 1, 1, Activation::gelu_tanh},
        {kCount, 2, 40, true, Scoring::softmax, 1, 1, 1, 1, Activation::sigmoid}}) {
    const auto prepare = [=](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
      std::vector<Expert> held(kCount);
      for (int i = 0; i < kCount; ++i) {
        held[i] = {MatrixId{3 * i},          MatrixId{3 * i + 1},
                   MatrixId{3 * i + 2},      noise_vector(ops, 40, 1, i),
                   noise_vector(ops, 40, 2), noise_vector(ops, 40, 9, i)};
      }
      ExpertSet set{shape, 0, held, {}, noise_vector(ops, kCount)};
      if (shape.scoring == Scoring::sigmoid) set.selection_bias = noise_vector(ops, kCount, 0.2F);
      return [&ops, inputs, id = ops.group_experts(set)](int rows) {
        ops.mix_experts({"", inputs[0], 0, rows},
                        {{MatrixId{3 * kCount}}, LinearInput{"", inputs[1], 0, rows}}, id,
                        inputs[2]);
        return inputs[2];
      };
    };
    check({.matrices = matrices, .input_widths = {40, 3, 40}, .prepare = prepare},
          2 * kSummationError);
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, HostOpsTest, testing::ValuesIn(each_subject()), subject_name);

}  // namespace
}  // namespace tokenmill
