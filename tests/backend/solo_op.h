#pragma once

#include "backend/op_suite.h"
#include "base/solo_batch.h"

namespace tokenmill {

inline void round_to_halves(std::span<float> values) {
  for (float& value : values) value = half_to_float(float_to_half(value));
}

/// Loads what an op needs, and returns the way to run it on the first `rows` of the inputs.
using Op = std::function<BufferId(int rows)>;

/// An op on one sequence of random rows.
struct SoloOp {
  AttentionShape shape{1, 1, 1, 16};
  std::vector<MatrixSource> matrices;
  std::vector<int> input_widths;
  std::function<Op(Backend&, KvCacheId, const std::vector<BufferId>& inputs)> prepare;
  int length = 45;
  bool has_half_inputs = false;  ///< So that no back end rounds them.

  /// The outputs for one sequence, in steps of `step` rows.
  std::vector<float> run(const Subject* subject, int step, int threads,
                         KvType type = KvType::f16) const {
    const TestBackend backend(subject, threads, type);
    Backend& ops = *backend.ops;
    ops.require_ops(shape, {});
    ops.load_matrices(matrices, {});
    std::vector<BufferId> inputs;
    inputs.reserve(input_widths.size());
    for (const int width : input_widths) inputs.push_back(ops.allocate_buffer(length, width));
    const Op op = prepare(ops, KvCacheId{}, inputs);
    ops.reserve_scratch(length);
    SoloBatch solo({.state_blocks = ops.state_blocks(shape)}, length, step);
    ops.allocate_kv_cache(shape, solo.blocks(), length);
    std::vector<std::vector<float>> values(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      values[i] = normal_values(length * input_widths[i], i);
      if (has_half_inputs) round_to_halves(values[i]);
    }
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

inline VectorId noise_vector(Backend& ops, int count, float factor = 1, float offset = 0) {
  std::vector<float> values = normal_values(count, count + 50);
  for (float& value : values) value = value * factor + offset;
  return ops.load_vector(values);
}

class SoloOpTest : public testing::TestWithParam<const Subject*> {
 protected:
  /// The op matches the reference, and has the same bits in steps of any size.
  static void check(const SoloOp& op, double tolerance, KvType type = KvType::f16) {
    const std::vector<float> whole = op.run(GetParam(), op.length, 1, type);
    EXPECT_LT(relative_error(whole, op.run(nullptr, op.length, 1)), tolerance);
    EXPECT_TRUE(same_bits(op.run(GetParam(), 1, 3, type), whole));
    EXPECT_TRUE(same_bits(op.run(GetParam(), 19, 2, type), whole));
  }
};

}  // namespace tokenmill
