#include <gtest/gtest.h>

#include "backend/draw.h"
#include "cuda/checks/tiny_model.h"
#include "engine/engine.h"
#include "engine/reasoning_budget.h"
#include "support/word_tokenizer.h"
#include "text/grammar/grammar.h"

namespace tokenmill {
namespace {

/// Counts the steps that begin before their tokens are drawn. `on_host` makes the engine fetch
/// logits and sample on the host instead, one step after the other.
class Watched : public Model {
 public:
  Watched(std::unique_ptr<Model> model, bool on_host)
      : model_(std::move(model)), on_host_(on_host) {}

  const ModelConfig& config() const override { return model_->config(); }
  size_t weight_bytes() const override { return model_->weight_bytes(); }
  CacheLayout cache_layout() const override { return model_->cache_layout(); }
  size_t kv_block_bytes() const override { return model_->kv_block_bytes(); }
  size_t workspace_bytes(const ModelLimits& /*limits*/) const override { return 0; }
  void reserve(const ModelLimits& limits) override { model_->reserve(limits); }
  Accelerator* accelerator() const override { return model_->accelerator(); }
  bool can_queue_logits() const override { return !on_host_; }
  std::span<float> logits(int first, int count) override { return model_->logits(first, count); }

  std::optional<BufferId> queue_logits(int first, int count) override {
    return model_->queue_logits(first, count);
  }

  void forward(const Batch& batch) override {
    if (std::ranges::min(batch.tokens) <= kFirstDrawnToken) ++early_steps;
    model_->forward(batch);
  }

  int early_steps = 0;

 private:
  std::unique_ptr<Model> model_;
  bool on_host_;
};

struct GpuEngine {
  GpuEngine(const ModelConfig& config, EngineOptions options, int blocks, bool on_host = false)
      : model(random_model(config, on_gpu(), pool), on_host) {
    options.max_model_len = 64;
    options.kv_cache_bytes = blocks * model.kv_block_bytes();
    engine.emplace(model, pool, options, std::vector<TokenId>());
  }

  std::vector<GenerationUpdate> answer(const std::vector<Request>& requests) {
    std::vector<GenerationUpdate> answers;
    for (const auto& generation : engine->submit_all(requests)) {
      answers.push_back(collect(*generation));
    }
    return answers;
  }

  ThreadPool pool{1};
  Watched model;
  std::optional<Engine> engine;
};

const EngineOptions kPlain{.max_num_batched_tokens = 24, .speculation = {.enabled = false}};

/// Some share a prompt, and many end at a stop token, which no plan can foresee.
std::vector<Request> varied_requests(int count, int prompt_size, int max_tokens) {
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    Request request = test_request(i % 5, prompt_size + i % 7, max_tokens - i % 4);
    SamplingParams& params = request.sampling;
    params.seed = i;
    params.logprobs = 2;
    params.temperature = i % 4 == 0 ? 0 : 1;
    if (i % 2 == 1) params.stop_token_ids = {1, 2, 3, 4, 5, 6, 7, 8};
    if (i % 3 == 1) params.frequency_penalty = 2;
    if (i % 5 == 2) params.prompt_logprobs = 1;
    if (i == 7) params.max_tokens = 0;
    requests.push_back(request);
  }
  return requests;
}

void expect_same_tokens(const std::vector<ScoredToken>& actual,
                        const std::vector<ScoredToken>& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    ASSERT_EQ(actual[i].token, expected[i].token) << i;
    EXPECT_NEAR(actual[i].logprob, expected[i].logprob, 1e-5);
    EXPECT_EQ(actual[i].rank, expected[i].rank);
  }
}

void expect_same_answers(const std::vector<GenerationUpdate>& actual,
                         const std::vector<GenerationUpdate>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(i);
    EXPECT_NE(actual[i].finish, FinishReason::error) << actual[i].error;
    EXPECT_EQ(actual[i].finish, expected[i].finish);
    expect_same_tokens(actual[i].tokens, expected[i].tokens);
    expect_same_tokens(actual[i].prompt_scores, expected[i].prompt_scores);
  }
}

TEST(CudaEngine, PlanningAheadChangesNoAnswerEvenWithPreemption) {
  const std::vector<Request> requests = varied_requests(9, 8, 30);
  for (const auto& [config, blocks] :
       {std::pair{tiny_llama(), 7}, {tiny_with_windows(), 14}, {tiny_with_delta_rule(), 13}}) {
    SCOPED_TRACE(blocks);
    GpuEngine cramped(config, kPlain, blocks);
    expect_same_answers(cramped.answer(requests),
                        GpuEngine(config, kPlain, 200, true).answer(requests));
    EXPECT_GT(cramped.engine->stats().preemptions, 0U);
    EXPECT_EQ(cramped.engine->stats().kv_blocks_in_use, 0);
  }
}

TEST(CudaEngine, StepsBeginBeforeTheirTokensAreDrawnThoughSomeAreForced) {
  const WordTokenizer tokenizer(std::vector<std::string>(tiny_llama().vocab_size, "word"));
  std::vector<Request> requests(2, test_request(1, 3, 12));
  requests[0].sampling.seed = requests[1].sampling.seed = 1;
  requests[0].sampling.reasoning_budget =
      std::make_shared<ReasoningBudget>(ReasoningBudget{3, &tokenizer, "", "</think>", {5, 6, 7}});
  GpuEngine gpu(tiny_llama(), kPlain, 20);
  const auto expected = GpuEngine(tiny_llama(), kPlain, 20, true).answer(requests);
  const auto answers = gpu.answer(requests);
  expect_same_answers(answers, expected);
  EXPECT_NE(token_ids(answers[0]), token_ids(answers[1]));
  EXPECT_EQ(gpu.model.early_steps, 11);
  // Alone, it has steps with no drawn token at all.
  expect_same_answers(gpu.answer({requests[0]}), {expected[0]});
}

TEST(CudaEngine, GrammarsAndTenantsThatSitOutChangeNoAnswer) {
  const WordTokenizer tokenizer;
  GrammarCache grammars(tokenizer, tiny_llama().vocab_size);
  std::vector<Request> requests = varied_requests(9, 8, 30);
  requests[0].tenant = 1;
  for (const int i : {1, 3})
    requests[i].grammar = grammars.get({Constraint::Kind::regex, "[A-Z]{6}"});
  const auto answers = GpuEngine(tiny_llama(), kPlain, 12).answer(requests);
  expect_same_answers(answers, GpuEngine(tiny_llama(), kPlain, 200, true).answer(requests));
  EXPECT_EQ(answers[1].tokens.size(), 7U);
}

TEST(CudaEngine, BlocksThatWerePlannedAheadAreCachedUnderTheirRealTokens) {
  Request request = test_request(1, 10, 26);
  request.sampling.logprobs = 0;
  GpuEngine gpu(tiny_llama(), kPlain, 20);
  const GenerationUpdate first = gpu.answer({request}).front();
  const std::vector<TokenId> output = token_ids(first);
  request.prompt.insert(request.prompt.end(), output.begin(), output.end() - 1);
  request.sampling.max_tokens = 1;
  const GenerationUpdate second = gpu.answer({request}).front();
  EXPECT_EQ(second.cached_tokens, 32);
  EXPECT_EQ(second.tokens.at(0).logprob, first.tokens.back().logprob);
}

TEST(CudaEngine, SpeculationChangesNoAnswerFromManySequencesToFew) {
  std::vector<Request> requests = varied_requests(70, 1, 7);
  requests[0].sampling.max_tokens = 40;
  const EngineOptions drafting{.speculation = {.always_draft = true}};
  GpuEngine gpu(tiny_llama(), drafting, 200);
  expect_same_answers(
      gpu.answer(requests),
      GpuEngine(tiny_llama(), {.speculation = {.enabled = false}}, 200, true).answer(requests));
  EXPECT_GT(gpu.engine->stats().drafts.accepted_tokens, 0U);
}

TEST(CudaEngine, ACancelledRequestHarmsNoOther) {
  const Request request = test_request(1, 5, 30);
  GpuEngine gpu(tiny_llama(), kPlain, 20);
  const auto alone = gpu.answer({request});
  const auto generations = gpu.engine->submit_all({request, test_request(2, 5, 59)});
  generations[1]->wait();
  generations[1]->cancel();
  expect_same_answers({collect(*generations[0])}, alone);
  collect(*generations[1]);
  EXPECT_EQ(gpu.engine->stats().kv_blocks_in_use, 0);
}

}  // namespace
}  // namespace tokenmill
