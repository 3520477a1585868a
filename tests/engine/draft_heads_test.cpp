#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <tuple>

#include "base/cache_needs.h"
#include "engine/engine.h"
#include "engine/speculation/draft_vocabulary.h"
#include "support/generations.h"
#include "support/tiny_heads.h"

namespace tokenmill {
namespace {

/// The draws that a head shares with its target make a random one right now and then, at places
/// that depend on all of its logits.
Request drawn_request(int text, int length) {
  Request request = test_request(text, length, 50, kTinyVocabSize);
  request.sampling.temperature = 1;
  request.sampling.seed = text;
  request.sampling.logprobs = 0;
  return request;
}

class DraftHeads : public testing::TestWithParam<std::tuple<const char*, const char*>> {
 protected:
  struct Outcome {
    std::vector<std::vector<float>> logprobs;
    std::vector<std::array<uint64_t, kMaxDraftTokens>> accepted;
    EngineStats stats;
  };

  /// The requests run together, or else one after another.
  Outcome run(EngineOptions options, const std::vector<Request>& requests, bool together,
              std::optional<int> spare_blocks = {}) {
    const auto [family, type] = GetParam();
    const TinyDrafted tiny(family, type, pool);
    if (!options.speculation.enabled) tiny.model->set_tap(nullptr);
    options.max_model_len = 160;
    options.max_num_batched_tokens = 48;
    options.inter_token_budget_ms = 0;
    if (spare_blocks) {
      options.kv_cache_bytes =
          (blocks_needed(tiny.model->cache_layout(), 160, 48) + *spare_blocks) *
          (tiny.model->kv_block_bytes() + tiny.head->kv_block_bytes());
    }
    Engine engine(*tiny.model, pool, options, {}, tiny.head.get());
    std::vector<std::unique_ptr<Generation>> generations;
    if (together) generations = engine.submit_all(requests);
    Outcome outcome;
    for (size_t i = 0; i < requests.size(); ++i) {
      const GenerationUpdate all =
          collect(together ? *generations[i] : *engine.submit(requests[i]));
      outcome.accepted.push_back(all.drafts.accepted_at);
      outcome.logprobs.emplace_back();
      for (const ScoredToken& token : all.tokens) outcome.logprobs.back().push_back(token.logprob);
    }
    outcome.stats = engine.stats();
    return outcome;
  }

  ThreadPool pool{2};
  const SpeculationOptions head_alone = {
      .max_draft_tokens = 3, .always_draft = true, .model_only = true, .branches = false};
};

TEST_P(DraftHeads, ChangeNoOutputUnderPreemptionAndPrefixHits) {
  const std::vector requests = {drawn_request(1, 100), drawn_request(2, 1), drawn_request(3, 9),
                                drawn_request(4, 14), drawn_request(1, 110)};
  const Outcome plain = run({.speculation = {.enabled = false}}, requests, true);
  const Outcome drafted =
      run({.speculation = {.max_draft_tokens = 5, .always_draft = true}}, requests, true, 0);
  EXPECT_EQ(drafted.logprobs, plain.logprobs);
  EXPECT_GT(drafted.stats.drafts.accepted_tokens, 10);
  EXPECT_EQ(drafted.stats.kv_blocks_in_use, 0);
  // A sequence whose state or windows have stopped growing is seldom preempted.
  if (std::string_view(std::get<0>(GetParam())) == "llama") {
    EXPECT_GT(drafted.stats.preemptions, 0);
  }
}

TEST_P(DraftHeads, GuessTheSameAfterAHitInMemoryOrOnDisk) {
  const TempDir disk;
  const EngineOptions options{
      .disk_cache = {.folder = disk.path(), .patience = std::chrono::minutes(1)},
      .speculation = head_alone};
  const Outcome first = run(options, {drawn_request(1, 100), drawn_request(1, 100)}, false);
  EXPECT_GT(first.stats.prefix_cache_hits, 0);
  EXPECT_GT(first.accepted[0][0], 0);
  EXPECT_EQ(first.accepted[1], first.accepted[0]);

  const Outcome restarted = run(options, {drawn_request(1, 100)}, false);
  EXPECT_GT(restarted.stats.restored_tokens, 0);
  EXPECT_EQ(restarted.logprobs[0], first.logprobs[0]);
  EXPECT_EQ(restarted.accepted[0], first.accepted[0]);
}

INSTANTIATE_TEST_SUITE_P(Families, DraftHeads,
                         testing::Values(std::tuple("llama", "eagle3"),
                                         std::tuple("llama", "dflash"),
                                         std::tuple("qwen3_5_text", "eagle3"),
                                         std::tuple("gemma3_text", "dflash")));

TEST(StatePool, HoldsWhatFp16CannotAndFollowsABranch) {
  StatePool pool(2);
  pool.reserve({.windows = {5, 0}}, 4);
  // Positions 0 and 1 in block 1 of the second group, and a branch at position 1 in block 3.
  const Batch batch{.tokens = {0, 0, 0},
                    .positions = {0, 1, 1},
                    .sequences = {{0, 2, 0}, {2, 1, 2}},
                    .blocks = {0, 1, 2, 3},
                    .trunks = {0}};
  pool.write(batch, std::vector<float>{0x1p20F, -0.5F, 1, 2, 3, 4});
  const auto state = [&](BlockId block, int position) {
    std::vector<float> values(2, 9);
    pool.read(std::vector{kNoBlock, block}, position, values);
    return values;
  };
  EXPECT_THAT(state(1, 1), testing::ElementsAre(1, 2));
  EXPECT_THAT(state(3, 1), testing::ElementsAre(3, 4));
  EXPECT_THAT(state(3, 0), testing::ElementsAre(0x1p20F, -0.5F));
  EXPECT_THAT(state(kNoBlock, 0), testing::ElementsAre(0, 0));
}

TEST(DraftVocabulary, AddsASequencesOwnTokensAndShowsThemToNoOther) {
  constexpr int kSize = 30'001;
  DraftVocabulary vocabulary(kSize, true);
  Job own({.prompt = {5, kSize - 1}}, 8, {}, {});
  Job other({.prompt = {20'000}}, 8, {}, {});
  CandidateSet named;
  for (Job* job : {&own, &other}) {
    job->start();
    vocabulary.prepare(*job);
  }
  const DraftQuery first{&own, &named, 0, 1};
  const DraftQuery second{&other, &named, 0, 1};
  const std::span runs = vocabulary.runs_for(std::array{&first, &second});
  EXPECT_THAT(runs.last(3), testing::ElementsAre(624, 20'000 / kOutputRun, kSize / kOutputRun));

  std::vector<float> logits(kSize);
  vocabulary.select(own, std::vector<float>(kSize, 1), logits);
  EXPECT_EQ(logits[9'999], 1);
  EXPECT_EQ(logits[kSize - 1], 1);
  EXPECT_EQ(logits[20'000], -std::numeric_limits<float>::infinity());
}

}  // namespace
}  // namespace tokenmill
