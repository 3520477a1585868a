// The ops that only some families need, each against the reference. Transformers judges the
// reference, in tests/python/test_families.py.

#include "backend/solo_op.h"

namespace tokenmill {
namespace {

class LayerOpsTest : public SoloOpTest {
 protected:
  double product_error_ = std::max(kSummationError, GetParam()->rounding);
};

TEST_P(LayerOpsTest, RowMaps) {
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

TEST_P(LayerOpsTest, RowMapsOfWideRuns) {
  const auto prepare = [](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
    const RowMap gate{{inputs[0], 1, 701}, {inputs[1], 0, 700}, 700, 2, RowMap::Mode::multiply};
    const RowMap norm{
        gate.output, gate.output, 700, 2, RowMap::Mode::assign, 0.1F, noise_vector(ops, 1400)};
    return [&ops, gate, norm](int rows) {
      ops.map_rows(gate, rows);
      ops.map_rows(norm, rows);
      return norm.output.buffer;
    };
  };
  check({.input_widths = {1402, 1400}, .prepare = prepare, .length = 20}, kSummationError);
}

TEST_P(LayerOpsTest, LayerNormInPlaceAndClamp) {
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

TEST_P(LayerOpsTest, EveryActivation) {
  // Products of about 4, so that some pass the limit of the clamped one.
  const std::vector<float> weights = normal_values(41 * 16, 7);
  for (const Activation activation :
       {Activation::silu, Activation::gelu_tanh, Activation::gelu, Activation::sigmoid,
        Activation::relu_squared, Activation::clamped_swiglu}) {
    SCOPED_TRACE(static_cast<int>(activation));
    const auto prepare = [=](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
      return [&ops, inputs, activation](int rows) {
        const LinearInput input{"", inputs[0], 0, rows};
        if (activation == Activation::clamped_swiglu) {
          ops.gated_linear(input, {{MatrixId{0}}, {MatrixId{1}}, activation}, inputs[1]);
        } else {
          ops.linear(input, std::array{LinearOutput{{MatrixId{0}}, inputs[1], false, activation}});
        }
        return inputs[1];
      };
    };
    check({.matrices = {float_matrix(std::span(weights).first(40 * 16), 16),
                        float_matrix(std::span(weights).last(40 * 16), 16)},
           .input_widths = {16, 40},
           .prepare = prepare,
           .length = 20},
          product_error_);
  }
}

TEST_P(LayerOpsTest, ProductsByHead) {
  const std::vector<float> weights = normal_values(3 * 80 * 64, 7);
  const auto prepare = [](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
    return [&ops, inputs](int rows) {
      ops.linear_by_head({{inputs[0], 5, 70}, MatrixId{0}, 3}, rows, inputs[1]);
      return inputs[1];
    };
  };
  for (const DType type : {DType::f32, DType::q8_0, DType::rotated_int8}) {
    if (type == DType::rotated_int8 && !GetParam()->rotated_types) continue;
    check({.matrices = {float_matrix(weights, 64, type)},
           .input_widths = {210, 240},
           .prepare = prepare,
           .length = 150},
          type == DType::f32 ? product_error_ : kActivationError);
  }
}

TEST_P(LayerOpsTest, MambaAndPlainConvolutions) {
  using Kind = RecurrentShape::Kind;
  for (const RecurrentShape state : {RecurrentShape{2, 6, 11, 21, 4, false, Kind::mamba2},
                                     {1, 12, 32, 16, 2, false, Kind::mamba2},
                                     {2, 2, 132, 3, 18, false, Kind::mamba2},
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

TEST_P(LayerOpsTest, ExpertsWithBiasesAndARouterOfTheirOwnRows) {
  using Scoring = ExpertShape::Scoring;
  // With nothing to round on the way to its logits, a router chooses as the reference does.
  std::vector<float> weights = normal_values(40 * 40 + 3 * 72, 9);
  round_to_halves(weights);
  for (const ExpertShape shape :
       {ExpertShape{12, 3, 40, true, Scoring::sigmoid, 1, 2.5F, 4, 2, Activation::clamped_swiglu},
        {72, 4, 40, true, Scoring::sigmoid, 1, 1, 36, 5},
        {12, 2, 40, false, Scoring::sigmoid, 1, 1, 1, 1, Activation::relu_squared, false},
        {12, 2, 40, true, Scoring::softmax, 0.3F, 1, 1, 1, Activation::gelu_tanh},
        {12, 2, 40, false, Scoring::softmax, 0.3F, 1, 1, 1, Activation::sigmoid}}) {
    SCOPED_TRACE(static_cast<int>(shape.activation));
    const int count = shape.count;
    std::vector<MatrixSource> matrices;
    matrices.reserve(3 * count + 1);
    for (int i = 0; i < 3 * count; ++i)
      matrices.push_back(float_matrix(std::span(weights).subspan(i, 40 * 40), 40));
    matrices.push_back(float_matrix(std::span(weights).first(count * 3), 3));
    const auto prepare = [=](Backend& ops, KvCacheId, const std::vector<BufferId>& inputs) -> Op {
      std::vector<Expert> held(count);
      for (int i = 0; i < count; ++i) {
        held[i] = {MatrixId{3 * i},          MatrixId{3 * i + 1},
                   MatrixId{3 * i + 2},      noise_vector(ops, 40, 1, i),
                   noise_vector(ops, 40, 2), noise_vector(ops, 40, 9, i)};
      }
      ExpertSet set{shape, 0, held, {}, noise_vector(ops, count)};
      if (shape.scoring == Scoring::sigmoid) set.selection_bias = noise_vector(ops, count, 0.2F);
      return [&ops, inputs, count, id = ops.group_experts(set)](int rows) {
        ops.mix_experts({"", inputs[0], 0, rows},
                        {{MatrixId{3 * count}}, LinearInput{"", inputs[1], 0, rows}}, id,
                        inputs[2]);
        return inputs[2];
      };
    };
    check({.matrices = matrices,
           .input_widths = {40, 3, 40},
           .prepare = prepare,
           .has_half_inputs = true},
          2 * product_error_);
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, LayerOpsTest, testing::ValuesIn(each_subject()), subject_name);

}  // namespace
}  // namespace tokenmill
