#include <gtest/gtest.h>

#include <algorithm>
#include <utility>

#include "base/cache_needs.h"
#include "engine/engine.h"
#include "support/fake_model.h"
#include "support/generations.h"

namespace tokenmill {
namespace {

constexpr int kLayoutContext = 400;
constexpr int kLayoutRows = 48;

/// The target and its draft model have the layout and agree, unless the draft is given a peak.
class EngineLayouts : public testing::TestWithParam<CacheLayout> {
 protected:
  EngineOptions options_for(int contexts, int longest_draft) const {
    const size_t blocks = contexts * blocks_needed(GetParam(), kLayoutContext, kLayoutRows);
    return {.max_model_len = kLayoutContext,
            .kv_cache_bytes = 2 * blocks * FakeModel::kBlockBytes,
            .max_num_batched_tokens = kLayoutRows,
            .inter_token_budget_ms = 0,
            .speculation = {.suffix_store = false,
                            .recycling = false,
                            .max_draft_tokens = longest_draft,
                            .always_draft = true}};
  }

  /// Returns each prompt with its output, which must be the greedy one.
  std::vector<std::vector<TokenId>> run(Engine& engine, const std::vector<Request>& requests,
                                        const FakeModel* target = nullptr) {
    if (target == nullptr) target = &model;
    std::vector<std::vector<TokenId>> texts;
    for (const auto& generation : engine.submit_all(requests)) {
      std::vector<TokenId>& text = texts.emplace_back(requests[texts.size()].prompt);
      const GenerationUpdate result = collect(*generation);
      EXPECT_EQ(result.finish, FinishReason::length) << result.error;
      for (const TokenId token : token_ids(result)) {
        const std::vector<float> logits = target->expected_logits(text);
        EXPECT_EQ(token, std::ranges::max_element(logits) - logits.begin());
        text.push_back(token);
      }
    }
    return texts;
  }

  ThreadPool pool{1};
  FakeModel model{100, 1024, GetParam()};
  FakeModel draft{100, 1024, GetParam()};
};

TEST_P(EngineLayouts, ADraftModelKeepsUpAndReadsAChatOnce) {
  // A draft model that is unsure may be outvoted by the other drafters.
  model.peak = draft.peak = 20;
  int draft_rows = 0;
  draft.on_step = [&](const Batch& batch) { draft_rows += batch.rows(); };
  Engine engine(model, pool, options_for(8, kMaxDraftTokens), {}, &draft);
  Request request = test_request(1, 300, 40);
  request.prompt = run(engine, {request}).front();
  EXPECT_GE(std::exchange(draft_rows, 0), 300);
  run(engine, {request});
  EXPECT_LT(draft_rows, 150);
  EXPECT_GT(engine.stats().drafts.acceptance(), 0.9);
  EXPECT_GT(engine.stats().drafts.accepted_at[3], 0);
}

TEST_P(EngineLayouts, RejectedDraftsInATightPoolChangeNoOutput) {
  draft.peak = 0.2F;
  for (const int contexts : {1, 2, 4}) {
    Engine engine(model, pool, options_for(contexts, 4), {}, &draft);
    std::vector<Request> requests;
    requests.reserve(8);
    for (int i = 0; i < 8; ++i) requests.push_back(test_request(i % 3, 1 + 37 * i, 90));
    run(engine, requests);
    const EngineStats stats = engine.stats();
    EXPECT_GT(stats.drafts.acceptance(), 0.3);
    EXPECT_LT(stats.drafts.acceptance(), 1);
    EXPECT_EQ(stats.kv_blocks_in_use, 0);
  }
}

TEST_P(EngineLayouts, TheDraftModelMayHaveAnotherLayout) {
  FakeModel plain;
  const auto expect_drafts = [](const Engine& engine) {
    EXPECT_GT(engine.stats().drafts.draft_tokens, 0);
    EXPECT_EQ(engine.stats().kv_blocks_in_use, 0);
  };
  const std::vector<Request> requests = {test_request(1, 300, 60), test_request(1, 200, 60)};
  {
    Engine engine(model, pool, options_for(2, 4), {}, &plain);
    run(engine, requests);
    expect_drafts(engine);
  }
  Engine engine(plain, pool, options_for(8, kMaxDraftTokens), {}, &draft);
  run(engine, requests, &plain);
  expect_drafts(engine);
}

INSTANTIATE_TEST_SUITE_P(Layouts, EngineLayouts,
                         testing::Values(CacheLayout{.windows = {30}},
                                         CacheLayout{.windows = {0, 20, 20}},
                                         CacheLayout{.state_blocks = 5}));

}  // namespace
}  // namespace tokenmill
