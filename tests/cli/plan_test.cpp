#include <gtest/gtest.h>

#include "model/checkpoint/random_checkpoint.h"
#include "support/model_configs.h"
#include "tools/plan/estimate.h"

namespace tokenmill {
namespace {

/// Figures that can be followed by hand: a step reads 1000 bytes and a token costs 100 operations.
Estimate round_estimate(double memory_bytes, Split split = {}, double link_bytes_per_s = 1e18,
                        double link_latency_s = 0) {
  return {{.weight_bytes = 1200, .step_bytes = 1000, .kv_bytes_per_token = 1, .layers = {100, 0}},
          {"round", memory_bytes, 1000, 1000, 1, link_bytes_per_s, link_latency_s},
          {.prompt_tokens = 15, .output_tokens = 10},
          split};
}

TEST(Plan, CountsLlamasPublishedParameters) {
  const ModelCost cost = model_cost(llama_8b(), Quantization::none, KvType::f16);
  EXPECT_EQ(cost.parameters, 8'030'261'248);
  EXPECT_EQ(cost.kv_bytes_per_token, 128 * 1024);
  EXPECT_EQ(cost.layers.int8, 0);
}

TEST(Plan, FourBitWeightsKeepTheHeadAndSensitiveMatricesAtEight) {
  const ModelCost cost = model_cost(llama_8b(), Quantization::q4_0, KvType::f16);
  // Every layer's keys and values, and the last one's up and down.
  const double sensitive = 32.0 * 2 * 1024 * 4096 + 2.0 * 14336 * 4096;
  EXPECT_EQ(cost.step_bytes,
            (6'979'321'856 - sensitive) * 18 / 32 + (525'336'576 + sensitive) * 34 / 32);
  // Rotated, they take 4.375 and 8.125 bits, and a factor for each input.
  const double factors = 4.0 * (32 * (6 * 4096 + 14336) + 4096);
  EXPECT_EQ(model_cost(llama_8b(), Quantization::int4, KvType::f16).step_bytes,
            ((6'979'321'856 - sensitive) * 35 + (525'336'576 + sensitive) * 65) / 64 + factors);
}

TEST(Plan, StreamsTakeWholeBlocks) {
  EXPECT_EQ(round_estimate(1200 + 3 * 32).max_streams(), 3);
  EXPECT_EQ(round_estimate(1200 + 3 * 32 - 1).max_streams(), 2);
  EXPECT_EQ(round_estimate(1000).max_streams(), 0);
}

TEST(Plan, BandwidthBindsFewStreamsAndArithmeticMany) {
  const Estimate estimate = round_estimate(1e6);
  EXPECT_DOUBLE_EQ(estimate.decode(1).tokens_per_s, 1 / 1.02);
  EXPECT_EQ(estimate.decode(1).bound_by, Resource::bandwidth);
  EXPECT_DOUBLE_EQ(estimate.decode(100).tokens_per_s, 10);
  EXPECT_EQ(estimate.decode(100).bound_by, Resource::arithmetic);
  EXPECT_DOUBLE_EQ(estimate.prefill().tokens_per_s, 10);
  EXPECT_DOUBLE_EQ(estimate.serving(100).tokens_per_s, 10 / 2.4);
}

TEST(Plan, ATargetTakesTheFewestReplicasAndStreams) {
  const TargetNeeds needs = round_estimate(1e6).needs({10});
  EXPECT_DOUBLE_EQ(needs.one_user_bytes_per_s, 10200);
  EXPECT_EQ(needs.fleet.replicas, 3);
  EXPECT_EQ(needs.fleet.streams, 4);  // 3 x 4 / 1.08 reaches 10; 3 x 3 / 1.06 does not.
  EXPECT_EQ(round_estimate(1000).needs({10}).fleet.replicas, 0);
}

TEST(Plan, ALatencyLimitTakesMoreReplicas) {
  const auto fleet = [](const Target& target) { return round_estimate(1e6).needs(target).fleet; };
  // A step takes 1 + streams / 50 seconds, and a prompt 1.5.
  const Fleet quick = fleet({.tokens_per_s = 10, .inter_token_s = 1.05});
  EXPECT_EQ(quick.streams, 2);
  EXPECT_EQ(quick.replicas, 6);
  EXPECT_DOUBLE_EQ(quick.first_token_s, 2.54);
  EXPECT_EQ(fleet({.tokens_per_s = 10, .first_token_s = 2.53}).replicas, 11);
  EXPECT_EQ(fleet({.tokens_per_s = 10, .inter_token_s = 1}).replicas, 0);
  EXPECT_EQ(fleet({.tokens_per_s = 10, .efficiency = 0.5}).replicas, 5);
}

TEST(Plan, TensorRanksDivideAStepAndPayForEverySum) {
  const Split halves{{.tensor = 2}, 0.5, 0.5, 0.5, 0.5, 10, 4, 0};
  EXPECT_EQ(round_estimate(600 + 3 * 16, halves).max_streams(), 3);
  EXPECT_DOUBLE_EQ(round_estimate(1e6, halves).decode(1).tokens_per_s, 1 / 0.51);
  const SpeedLimit slow = round_estimate(1e6, halves, 100, 0.06).decode(1);
  EXPECT_DOUBLE_EQ(slow.tokens_per_s, 1 / (0.51 + 10 * (0.06 + 0.04)));
  EXPECT_EQ(slow.bound_by, Resource::link);
}

TEST(Plan, APipelineSpeedsUpManyRowsButNotOne) {
  const Estimate stages = round_estimate(1e6, {{.pipeline = 2}, 0.5, 0.5});
  EXPECT_DOUBLE_EQ(stages.decode(1).tokens_per_s, 1 / 1.02);
  // Eight parts of 12.5 rows, which take nine half passes.
  EXPECT_DOUBLE_EQ(stages.decode(100).tokens_per_s, 100 / (1.25 * 4.5));
}

TEST(Plan, RanksPastTheKvHeadsSaveNoCache) {
  const ModelConfig config = llama_8b();
  const auto split = [&](ParallelSizes sizes) {
    return split_of(config, ShardPlan(*random_checkpoint(config), false, sizes), sizes);
  };
  EXPECT_DOUBLE_EQ(split({.tensor = 8}).weight_memory_share, 1.0 / 8);
  EXPECT_DOUBLE_EQ(split({.tensor = 8}).cache_memory_share, 1.0 / 8);
  EXPECT_DOUBLE_EQ(split({.tensor = 16}).cache_memory_share, 1.0 / 8);
  EXPECT_DOUBLE_EQ(split({.tensor = 2, .pipeline = 2}).cache_memory_share, 1.0 / 4);
  EXPECT_GT(split({.pipeline = 2}).weight_memory_share, 0.55);  // The first stage has the tables.
}

// A limit that a real system passes is wrong, and one far above it is useless.
TEST(Plan, PublishedH100SpeedsLieWithinThreeTimesBelowTheLimits) {
  const Hardware& h100 = hardware_presets().front();
  const auto expect_above = [](const SpeedLimit& limit, double published) {
    EXPECT_GT(limit.tokens_per_s, published);
    EXPECT_LT(limit.tokens_per_s, published * 3);
  };
  const ModelCost eight_bit = model_cost(llama_8b(), Quantization::int8, KvType::int8);
  for (const auto& [tokens, tensorrt_llm] : {std::pair{1000, 15220}, {128, 28312}}) {
    const Estimate estimate(eight_bit, h100, {tokens, tokens});
    expect_above(estimate.serving(estimate.max_streams()), tensorrt_llm);
  }
  const ModelCost sixteen_bit = model_cost(llama_8b(), Quantization::none, KvType::f16);
  const double sglang = 158;
  expect_above(Estimate(sixteen_bit, h100, {}).decode(1), sglang);
}

}  // namespace
}  // namespace tokenmill
