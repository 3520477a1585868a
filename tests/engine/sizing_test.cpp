#include "engine/sizing.h"

#include "engine/pacer.h"
#include "support/expect_error.h"
#include "support/fake_model.h"

namespace tokenmill {
namespace {

/// For a model of 4,096 positions, with room for this many blocks beside its workspace.
Sizing sized(const EngineOptions& options, size_t blocks, const CacheLayout& layout = {}) {
  const FakeModel model(100, 4096, layout);
  const size_t workspace = model.workspace_bytes({.rows = options.max_num_batched_tokens});
  return size_engine(model, options, workspace + blocks * FakeModel::kBlockBytes);
}

TEST(Sizing, TheDefaultPoolIsHalfOfMemoryOrWhatSequencesCanFill) {
  const Sizing sizing = sized({}, 1000);
  EXPECT_EQ(sizing.limits.kv_blocks, 500);
  EXPECT_EQ(sizing.limits.context, 4096);
  EXPECT_EQ(sizing.notice, "");
  EXPECT_EQ(sized({.memory_share = 0.5}, 1000).limits.kv_blocks, 250);
  EXPECT_EQ(sized({.max_model_len = 160, .max_num_seqs = 3}, 1000).limits.kv_blocks, 30);
  EXPECT_EQ(sized({.max_num_batched_tokens = 10}, 1000).limits.sequences, 10);
}

TEST(Sizing, RowsAndSequencesThatAreLeftOpenFollowTheMemory) {
  const FakeModel model(100, 4096);
  EngineOptions options{.max_num_seqs = 1024,
                        .max_num_batched_tokens = 8192,
                        .fits_num_seqs = true,
                        .fits_batched_tokens = true};
  const auto steps = [&](size_t blocks) {
    const ModelLimits limits = size_engine(model, options, blocks * FakeModel::kBlockBytes).limits;
    return std::pair(limits.rows, limits.sequences);
  };
  EXPECT_EQ(steps(100'000), std::pair(8192, 1024));
  EXPECT_EQ(steps(64 + 32 * 300), std::pair(8192, 300));
  EXPECT_EQ(steps(200), std::pair(2048, 64));
  EXPECT_EQ(steps(20), std::pair(512, 64));
  options.fits_num_seqs = false;
  EXPECT_EQ(steps(20), std::pair(1024, 1024));
}

TEST(Sizing, ADefaultContextShrinksWithANotice) {
  for (const Sizing& sizing : {sized({}, 200), sized({.kv_cache_bytes = 102'400}, 1000)}) {
    EXPECT_EQ(sizing.limits.context, 1600);
    EXPECT_THAT(sizing.notice, testing::HasSubstr("1600 tokens instead of the model's 4096"));
  }
}

TEST(Sizing, AContextThatIsAskedForMayTakeMoreThanHalf) {
  EXPECT_EQ(sized({.max_model_len = 4096}, 300).limits.kv_blocks, 256);
}

TEST(Sizing, RefusesWhatCannotFitWithFiguresAndARemedy) {
  EXPECT_ERROR(sized({.max_model_len = 4096}, 200),
               "needs 256.0 KiB of KV cache, but there is 200.0 KiB; lower it to 3200");
  EXPECT_ERROR(sized({.max_model_len = 4096, .kv_cache_bytes = 2048}, 200),
               "raise --kv-cache-memory-bytes");
  EXPECT_ERROR(sized({.kv_cache_bytes = 1 << 30}, 200),
               "asks for 1.0 GiB, but 200.0 KiB of memory is available");
  EXPECT_ERROR(sized({.kv_cache_bytes = 5}, 200), "one block of 16 tokens takes 1024");
  EXPECT_ERROR(sized({.max_model_len = 4097}, 1000), "only 4096 positions");
  EXPECT_ERROR(sized({}, 0), "lower --max-num-batched-tokens");
  EXPECT_ERROR(sized({.max_num_seqs = 0}, 1000), "--max-num-seqs must be at least 1");
}

TEST(Sizing, AWindowNeedsOnlyItselfAndAChunk) {
  const CacheLayout layout{.windows = {256, 256}};
  const EngineOptions options{.kv_cache_bytes = 42 * FakeModel::kBlockBytes,
                              .max_num_batched_tokens = 64};
  const Sizing sizing = sized(options, 1000, layout);
  EXPECT_EQ(sizing.limits.context, 4096);
  EXPECT_EQ(pool_tokens(layout, sizing.limits), 4096);
  EXPECT_EQ(sized({.kv_cache_bytes = options.kv_cache_bytes}, 1000, layout).limits.context,
            21 * 16);
  EXPECT_EQ(pool_tokens({}, sized({}, 1000).limits), 500 * 16);
}

TEST(Sizing, RecurrentStatesComeOutOfThePool) {
  const CacheLayout layout{.state_blocks = 100};
  EXPECT_EQ(sized({}, 600, layout).limits.context, 1600);
  EXPECT_EQ(sized({.max_model_len = 160, .max_num_seqs = 1}, 9000, layout).limits.kv_blocks, 810);
  EXPECT_ERROR(sized({.max_model_len = 4096}, 300, layout),
               "needs 456.0 KiB of KV cache, but there is 300.0 KiB; lower it to 1600");
  EXPECT_ERROR(sized({.kv_cache_bytes = 100'000}, 300, layout), "shortest sequence takes 205824");
  EXPECT_ERROR(sized({}, 200, layout), "a step needs");

  const FakeModel draft(100, 4096, layout);
  EXPECT_ERROR(size_engine(FakeModel(), {.kv_cache_bytes = 100'000}, 1 << 30, &draft),
               "shortest sequence takes 411648");
}

TEST(Sizing, ADrafterTakesNoBlocksFromADefaultPool) {
  const FakeModel model(100, 1 << 20);
  const Sizing alone = size_engine(model, {}, 1 << 20);
  ASSERT_FALSE(alone.notice.empty());
  EXPECT_GE(size_engine(model, {}, 1 << 20, &model).limits.context, alone.limits.context * 0.99);
}

TEST(Pacer, CountsOnlyWhatARowAttendsToAndTheExpertsItUses) {
  const auto rows_at_depth = [](const LayerSpec& layer) {
    const ModelConfig config{.hidden_size = 2048,
                             .intermediate_size = 8192,
                             .layers = 1,
                             .heads = 32,
                             .kv_heads = 8,
                             .head_dim = 64,
                             .layer_specs = {layer},
                             .recurrent = {16, 32, 128, 128, 4},
                             .experts = {.count = 64, .chosen = 2, .intermediate_size = 512}};
    Pacer pacer(config, 512, 0.5);
    pacer.record({.tokens = std::vector<TokenId>(100),
                  .positions = std::vector<int32_t>(100),
                  .sequences = {{0, 100, 0}}},
                 0.25);
    return pacer.rows_for({.decodes = 1, .deepest_prefill = 8000});
  };
  EXPECT_NEAR(rows_at_depth({.window = 128}), 200, 4);
  EXPECT_NEAR(rows_at_depth({.mixer = TokenMixer::recurrent}), 200, 1);
  EXPECT_LT(rows_at_depth({}), 110);
  EXPECT_LT(rows_at_depth({.experts = true}), 60);
}

TEST(Pacer, CountsTheLogitsOfAPromptThatIsScored) {
  // The head has as many weights as the layer.
  const ModelConfig config{.vocab_size = 29'696,
                           .hidden_size = 2048,
                           .intermediate_size = 8192,
                           .layers = 1,
                           .heads = 32,
                           .kv_heads = 8,
                           .head_dim = 64};
  Pacer pacer(config, 512, 0.5);
  pacer.record({.tokens = std::vector<TokenId>(100),
                .positions = std::vector<int32_t>(100),
                .sequences = {{0, 100, 0}}},
               0.25);
  EXPECT_NEAR(pacer.rows_for({.decodes = 1}), 200, 4);
  EXPECT_NEAR(pacer.rows_for({.decodes = 1, .scores_prompt = true}), 100, 4);
  EXPECT_NEAR(pacer.rows_for({.paused_decodes = 1}), 200, 4);
}

TEST(Pacer, FitsPrefillToTheBudgetOnlyWhileOthersDecode) {
  const ModelConfig config{.hidden_size = 2048,
                           .intermediate_size = 8192,
                           .layers = 16,
                           .heads = 32,
                           .kv_heads = 8,
                           .head_dim = 64};
  const Batch prefill{.tokens = std::vector<TokenId>(100),
                      .positions = std::vector<int32_t>(100),
                      .sequences = {{0, 100, 0}}};
  Pacer pacer(config, 512, 0.5);
  EXPECT_EQ(pacer.rows_for({.decodes = 4}), 4 + kMinPrefillRows);
  pacer.record(prefill, 0.25);
  EXPECT_EQ(pacer.rows_for({}), 512);
  EXPECT_NEAR(pacer.rows_for({.decodes = 4}), 200, 4);
  EXPECT_LT(pacer.rows_for({.decodes = 4, .deepest_prefill = 8000}), 110);
  pacer.record(prefill, 60);
  EXPECT_EQ(pacer.rows_for({.decodes = 4}), 4 + kMinPrefillRows);
  EXPECT_EQ(Pacer(config, 512, 0).rows_for({.decodes = 4}), 512);
}

}  // namespace
}  // namespace tokenmill
