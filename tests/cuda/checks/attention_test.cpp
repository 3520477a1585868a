// What the common suite leaves out: each kernel over several chunks, and the fused finishing.

#include <array>

#include "backend/attention_run.h"

namespace tokenmill {
namespace {

double tolerance_of(KvType type) {
  return type == KvType::f16 ? 1e-3 : 2e-2;
}

TEST(CudaAttention, EachWidthGivesTheSameBitsInPrefillDecodeAndDrafts) {
  for (const AttentionCase& layout : {AttentionCase{3, 1, 128, 275, 70},
                                      {2, 1, 256, 275, 70},
                                      {2, 1, 500, 275, 70, 0, 0, 64},
                                      {.heads = 2,
                                       .kv_heads = 1,
                                       .head_dim = 576,
                                       .length = 275,
                                       .window = 70,
                                       .rotated_pairs = 32,
                                       .is_latent = true}}) {
    const auto expected = AttentionRun(nullptr, KvType::f16, layout, 1).attend({layout.length});
    for (const KvType type : {KvType::f16, KvType::int8}) {
      SCOPED_TRACE(layout.head_dim);
      if (layout.is_latent && type == KvType::int8) continue;
      AttentionRun run(&subjects().front(), type, layout, 1);
      const std::vector<float> whole = run.attend({layout.length});
      EXPECT_LT(relative_error(whole, expected), tolerance_of(type));
      // From inside the first chunk to inside the second.
      const std::vector<float> late = run.attend({1, 1, 5, 1, 13}, {}, 254);
      EXPECT_TRUE(same_bits(late, std::span(whole).last(late.size())));
    }
  }
}

TEST(CudaAttention, RowsSeeAheadAsFarAsTheirHorizons) {
  for (const int ahead : {kAllAhead, 9}) {
    const AttentionCase layout{.heads = 2,
                               .kv_heads = 1,
                               .head_dim = 24,
                               .length = 290,
                               .window = 100,
                               .ahead = ahead,
                               .span = {240, 280}};
    const auto expected = AttentionRun(nullptr, KvType::f16, layout, 1).attend({layout.length});
    AttentionRun run(&subjects().front(), KvType::f16, layout, 1);
    const std::vector<float> whole = run.attend({235, 55});
    EXPECT_LT(relative_error(whole, expected), tolerance_of(KvType::f16));
    for (const int position : {239, 240, 250, 279}) {
      EXPECT_TRUE(same_bits(run.attend_again(std::array{position}),
                            std::span(whole).subspan(position * 48, 48)));
    }
  }
}

TEST(CudaAttention, FinishingTheProductsWhileRotatingChangesNoBit) {
  constexpr int kRows = 5;
  constexpr int kInputs = 32;
  static constexpr std::array kWidths = {64, 32, 32, 64};
  const std::vector<float> weights = normal_values(100 * kInputs, 1);
  const std::vector<float> unwritten(kRows * kWidths[0], 7);
  const auto run = [&](const Subject* subject, bool may_fuse) {
    const TestBackend backend(subject);
    Backend& ops = *backend.ops;
    std::vector<MatrixSource> matrices;
    std::vector<LinearOutput> outputs;
    for (int i = 0; i < 4; ++i) {
      const int width = kWidths[i];
      matrices.push_back(
          float_matrix(std::span(weights).subspan(i * 99, width * kInputs), kInputs));
      outputs.push_back({{MatrixId{i}, ops.load_vector(normal_values(width, i))},
                         backend.buffer_of(std::span(unwritten).first(kRows * width), width)});
    }
    ops.load_matrices(matrices, {});
    ops.reserve_scratch(kRows);
    const Norm layer_norm{ops.load_vector(normal_values(16, 5)), 1e-5F,
                          ops.load_vector(normal_values(16, 6))};
    const Attention op{.cache = ops.allocate_kv_cache({1, 4, 2, 16}, 1, kRows),
                       .layer = 0,
                       .queries = outputs[0].buffer,
                       .keys = outputs[1].buffer,
                       .values = outputs[2].buffer,
                       .query_norm = layer_norm,
                       .key_norm = layer_norm,
                       .rotated_pairs = 0,
                       .gates = outputs[3].buffer};
    const BufferId input = backend.buffer_of(normal_values(kRows * kInputs, 7), kInputs);
    const BufferId output = ops.allocate_buffer(kRows, kWidths[0]);
    const Batch batch{std::vector<TokenId>(kRows), {0, 1, 2, 3, 4}, {{0, kRows, 0}}, {0}};
    ops.begin_step(batch);
    ops.linear({"", input, 0, kRows}, outputs);
    if (!may_fuse) ops.read(input, 1);
    ops.rotate_and_store(op);
    ops.attend(op, false, output);
    EXPECT_EQ(same_bits(backend.read(op.queries, kRows), unwritten), may_fuse);
    return backend.read(output, kRows);
  };
  const std::vector<float> fused = run(&subjects().front(), true);
  EXPECT_TRUE(same_bits(fused, run(&subjects().front(), false)));
  // The roundings of the products and of the cache.
  EXPECT_LT(relative_error(fused, run(nullptr, false)), 2e-3);
}

}  // namespace
}  // namespace tokenmill
