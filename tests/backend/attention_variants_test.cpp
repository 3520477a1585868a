// The kinds of attention that only some families need, each against the reference.

#include "backend/solo_op.h"

namespace tokenmill {
namespace {

class AttentionVariantsTest : public SoloOpTest {};

TEST_P(AttentionVariantsTest, LatentAttentionOverTwoChunks) {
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

TEST_P(AttentionVariantsTest, SinksInALayerThatSharesAnotherLayoutsKeysAndValues) {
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
  const SoloOp op{.shape = {.layers = 1,
                            .heads = 4,
                            .kv_heads = 1,
                            .head_dim = 16,
                            .other_layouts = {{2, 4, 2, 32}}},
                  .input_widths = {128, 64, 64, 128},
                  .prepare = prepare,
                  .length = 270};
  if (GetParam()->rounding == 0) check(op, kSummationError, KvType::f32);
  check(op, 1e-3);
  check(op, 2e-2, KvType::int8);
}

INSTANTIATE_TEST_SUITE_P(Ops, AttentionVariantsTest, testing::ValuesIn(each_subject()),
                         subject_name);

}  // namespace
}  // namespace tokenmill
