#include <gmock/gmock.h>

#include <optional>
#include <tuple>

#include "base/error.h"
#include "engine/engine.h"
#include "support/fake_model.h"
#include "support/generations.h"

namespace tokenmill {
namespace {

constexpr int kFewTokens = 12;
constexpr TokenId kEndToken = 5;

/// Between them they use everything that a draw or a stop depends on, and outgrow the pool.
std::vector<Request> requests_of_every_kind() {
  std::vector<Request> requests;
  for (const SamplingParams& params : std::vector<SamplingParams>{
           {.temperature = 0, .ignore_eos = true},
           {.temperature = 0, .repetition_penalty = 1.3F, .ignore_eos = true},
           {.ignore_eos = true, .logprobs = 3, .prompt_logprobs = 1},
           {.temperature = 2, .top_k = 5, .top_p = 0.8F, .min_p = 0.1F, .ignore_eos = true},
           {.presence_penalty = 1, .frequency_penalty = 0.3F, .ignore_eos = true},
           {.min_tokens = 30, .logprobs = 0},
           {.logit_bias = {{kEndToken, -100}}, .min_tokens = 9, .stop_token_ids = {1, 2}},
           {}}) {
    const int index = static_cast<int>(requests.size());
    Request& request = requests.emplace_back(test_request(index / 2, 1 + 9 * index, 0, kFewTokens));
    request.sampling = params;
    request.sampling.seed = index;
    request.sampling.max_tokens = 70 + index;
  }
  return requests;
}

class Speculation : public testing::Test {
 protected:
  struct Run {
    std::vector<GenerationUpdate> results;
    EngineStats stats;
  };

  /// Sends the requests twice, so that the second time the drafters have seen the answers.
  Run run(const SpeculationOptions& speculation, Model* draft_model = nullptr) {
    FakeModel model(kFewTokens);
    const int models = draft_model != nullptr ? 2 : 1;
    Engine engine(model, pool,
                  {.max_model_len = 160,
                   .kv_cache_bytes = models * 22 * FakeModel::kBlockBytes,
                   .max_num_batched_tokens = 48,
                   .inter_token_budget_ms = 0,
                   .speculation = speculation},
                  {kEndToken}, draft_model);
    Run all;
    for (int round = 0; round < 2; ++round) {
      for (const auto& generation : engine.submit_all(requests_of_every_kind())) {
        all.results.push_back(collect(*generation));
      }
    }
    all.stats = engine.stats();
    return all;
  }

  DraftCounts expect_plain_results(const SpeculationOptions& speculation,
                                   Model* draft_model = nullptr) {
    const auto fields = [](const std::vector<ScoredToken>& tokens) {
      std::vector<std::tuple<TokenId, float, int, std::vector<TokenLogprob>>> all;
      all.reserve(tokens.size());
      for (const ScoredToken& t : tokens) all.emplace_back(t.token, t.logprob, t.rank, t.top);
      return all;
    };
    const Run plain = run({.enabled = false});
    const Run drafted = run(speculation, draft_model);
    uint64_t accepted = 0;
    for (size_t i = 0; i < plain.results.size(); ++i) {
      EXPECT_EQ(fields(drafted.results[i].tokens), fields(plain.results[i].tokens)) << i;
      EXPECT_EQ(fields(drafted.results[i].prompt_scores), fields(plain.results[i].prompt_scores));
      EXPECT_EQ(drafted.results[i].finish, plain.results[i].finish) << i;
      accepted += drafted.results[i].drafts.accepted_tokens;
    }
    EXPECT_EQ(plain.stats.drafts.draft_tokens, 0);
    EXPECT_EQ(drafted.stats.drafts.accepted_tokens, accepted);
    EXPECT_EQ(drafted.stats.kv_blocks_in_use, 0);
    EXPECT_GT(drafted.stats.preemptions, 0);
    EXPECT_GT(drafted.stats.prefix_cache_hits, 0);
    return drafted.stats.drafts;
  }

  ThreadPool pool{2};
};

TEST_F(Speculation, ChangesNoOutput) {
  expect_plain_results({});
  for (const bool recycling : {false, true}) {
    const DraftCounts counts = expect_plain_results({.recycling = recycling, .always_draft = true});
    EXPECT_GT(counts.accepted_tokens, 100);
    EXPECT_LT(counts.accepted_tokens, counts.draft_tokens);
  }
}

TEST_F(Speculation, ASecondGuessSavesSteps) {
  const auto steps = [&](bool branches) {
    return expect_plain_results({.max_draft_tokens = 1, .always_draft = true, .branches = branches})
        .steps;
  };
  EXPECT_LT(steps(true), steps(false));
}

TEST_F(Speculation, ADraftModelThatEqualsTheTargetSharesItsDraws) {
  FakeModel twin(kFewTokens);
  const DraftCounts counts = expect_plain_results({.suffix_store = false,
                                                   .recycling = false,
                                                   .max_draft_tokens = 3,
                                                   .always_draft = true,
                                                   .branches = false},
                                                  &twin);
  EXPECT_GT(counts.acceptance(), 0.9);
  EXPECT_GT(counts.accepted_at[2], 0);
  EXPECT_EQ(counts.accepted_at[3], 0);
}

TEST_F(Speculation, ADraftModelMayHaveOtherPaddingAndAShorterContext) {
  for (const int vocab_size : {kFewTokens - 2, kFewTokens + 3}) {
    FakeModel draft(vocab_size, 50);
    int steps = 0;
    draft.on_step = [&](const Batch& batch) {
      ++steps;
      EXPECT_THAT(batch.tokens, testing::Each(testing::Lt(vocab_size)));
      EXPECT_THAT(batch.positions, testing::Each(testing::Lt(50)));
    };
    expect_plain_results({.always_draft = true}, &draft);
    EXPECT_GT(steps, 0);
  }
}

TEST_F(Speculation, ADraftModelThatFailsHarmsNoRequest) {
  FakeModel twin(kFewTokens);
  twin.on_step = [steps = 0](const Batch&) mutable {
    ++steps;
    if (steps == 1 || steps == 40) fail("the device is on fire");
  };
  EXPECT_GT(
      expect_plain_results({.max_draft_tokens = 3, .always_draft = true, .branches = false}, &twin)
          .acceptance(),
      0.8);
}

TEST_F(Speculation, ADraftModelReadsAPromptAgainUnderAnotherSalt) {
  constexpr int kPrompt = 100;
  FakeModel model;
  FakeModel draft;
  int rows = 0;
  draft.on_step = [&](const Batch& batch) { rows += batch.rows(); };
  Engine engine(
      model, pool,
      {.max_model_len = 128, .speculation = {.max_draft_tokens = 2, .always_draft = true}}, {},
      &draft);
  const auto rows_read = [&](const char* salt) {
    Request request = test_request(1, kPrompt, 4);
    request.cache_salt = salt;
    collect(*engine.submit(request));
    return std::exchange(rows, 0);
  };
  EXPECT_GE(rows_read("a"), kPrompt);
  EXPECT_GE(rows_read("b"), kPrompt);
  EXPECT_GE(rows_read(""), kPrompt);
  EXPECT_LT(rows_read("a"), kPrompt / 2);
}

TEST_F(Speculation, NothingIsGuessedFromAnotherKeyOrSalt) {
  // So many tokens that a text never repeats itself, and no guess is right by luck.
  constexpr int kManyTokens = 20'000;
  FakeModel model(kManyTokens);
  model.peak = 30;
  for (const bool recycling : {false, true}) {
    Engine engine(model, pool,
                  {.max_model_len = 64,
                   .speculation = {.suffix_store = !recycling,
                                   .recycling = recycling,
                                   .max_draft_tokens = 2,
                                   .always_draft = true}},
                  {});
    const auto accepted = [&](uint64_t tenant, const char* salt) {
      Request request = test_request(1, 8, 20, kManyTokens);
      request.tenant = tenant;
      request.cache_salt = salt;
      return collect(*engine.submit(request)).drafts.accepted_tokens;
    };
    EXPECT_EQ(accepted(0, ""), 0);
    EXPECT_EQ(accepted(1, ""), 0);
    EXPECT_EQ(accepted(0, "a"), 0);
    EXPECT_EQ(accepted(0, "b"), 0);
    EXPECT_EQ(accepted(1, "a"), 0);
    EXPECT_GT(accepted(1, "a"), 8);
    EXPECT_GT(accepted(0, ""), 8);
  }
}

}  // namespace
}  // namespace tokenmill
