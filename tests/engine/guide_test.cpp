#include <gmock/gmock.h>

#include "engine/engine.h"
#include "support/fake_model.h"
#include "support/generations.h"
#include "support/word_tokenizer.h"
#include "text/grammar/grammar.h"

namespace tokenmill {
namespace {

class GuidedEngine : public testing::Test {
 protected:
  struct Outcome {
    std::vector<GenerationUpdate> outputs;
    EngineStats stats;
  };

  Outcome run(const std::vector<Request>& requests, EngineOptions options, int threads = 1) {
    ThreadPool pool(threads);
    FakeModel model(tokenizer.size());
    options.max_model_len = 256;
    options.inter_token_budget_ms = 0;
    if (!options.kv_cache_bytes) options.kv_cache_bytes = 400 * FakeModel::kBlockBytes;
    Engine engine(model, pool, options, {WordTokenizer::kEnd});
    Outcome outcome;
    for (const auto& each : engine.submit_all(requests)) outcome.outputs.push_back(collect(*each));
    outcome.stats = engine.stats();
    return outcome;
  }

  Request request_for(Constraint::Kind kind, const std::string& text, int seed = 0) {
    Request request = test_request(seed, 20, 200);
    request.sampling.temperature = 1;
    request.sampling.seed = seed;
    request.grammar = cache.get({kind, text});
    return request;
  }

  std::string text_of(const GenerationUpdate& output) const {
    return tokenizer.decode(token_ids(output), true);
  }

  const WordTokenizer tokenizer{{"name", "tags", "\":", "\",", "true", "ab", "é", "12"}};
  GrammarCache cache{tokenizer, tokenizer.size()};
  const SpeculationOptions eager = {.enabled = true, .always_draft = true};
};

TEST_F(GuidedEngine, OutputsMatchAndAreTheSameHoweverTheyAreComputed) {
  const std::string schema = R"({"required": ["name", "tags"], "properties": {
      "name": {"type": "string", "maxLength": 12},
      "tags": {"type": "array", "minItems": 3, "maxItems": 5, "items": {"enum": [true, 12, "abab"]}}}})";
  std::vector<Request> requests;
  for (int seed = 0; seed < 12; ++seed) {
    Request& request =
        requests.emplace_back(request_for(Constraint::Kind::json_schema, schema, seed));
    SamplingParams& sampling = request.sampling;
    sampling.logprobs = 2;
    sampling.logit_bias = {{WordTokenizer::of_byte('\n'), -100}};
    if (seed % 4 == 0) sampling.temperature = 0;
    if (seed % 4 == 1) sampling.top_k = 20;
    if (seed % 4 == 2) sampling.top_p = 0.7F;
    if (seed % 3 == 0) sampling.repetition_penalty = 1.5;
    if (seed == 11) request.grammar = nullptr;
  }
  const Outcome alone = run(requests, {.max_num_seqs = 1, .speculation = {.enabled = false}});
  for (size_t i = 0; i < 11; ++i) {
    EXPECT_EQ(alone.outputs[i].finish, FinishReason::stop);
    EXPECT_TRUE(requests[i].grammar->matches(text_of(alone.outputs[i])));
  }

  const Outcome drafted = run(requests, {.speculation = eager}, 2);
  const Outcome crowded =
      run(requests, {.kv_cache_bytes = 20 * FakeModel::kBlockBytes, .speculation = eager});
  EXPECT_GT(drafted.stats.drafts.accepted_tokens, 0);
  EXPECT_GT(crowded.stats.preemptions, 0);
  for (const Outcome* other : {&drafted, &crowded}) {
    for (size_t i = 0; i < requests.size(); ++i) {
      ASSERT_EQ(token_ids(other->outputs[i]), token_ids(alone.outputs[i]));
      for (size_t at = 0; at < alone.outputs[i].tokens.size(); ++at) {
        EXPECT_EQ(other->outputs[i].tokens[at].logprob, alone.outputs[i].tokens[at].logprob);
        EXPECT_EQ(other->outputs[i].tokens[at].top, alone.outputs[i].tokens[at].top);
      }
    }
  }
}

TEST_F(GuidedEngine, ForcedTextIsDraftedThoughNoDrafterHasSeenIt) {
  const std::string text = "ZYXWVUTSRQPONMLKJIHGFEDCBA";
  const Outcome outcome = run({request_for(Constraint::Kind::regex, text)}, {.speculation = eager});
  EXPECT_EQ(text_of(outcome.outputs[0]), text);
  EXPECT_LE(outcome.stats.steps, 5);
}

TEST_F(GuidedEngine, TheGrammarDecidesWhereTheOutputMayStop) {
  const auto length_with = [&](int min_tokens, bool ignore_eos) {
    Request request = request_for(Constraint::Kind::regex, "x{2,6}");
    request.sampling.logit_bias = {{WordTokenizer::kEnd, 100}};
    request.sampling.min_tokens = min_tokens;
    request.sampling.ignore_eos = ignore_eos;
    const GenerationUpdate output = run({request}, {}).outputs[0];
    EXPECT_EQ(output.finish, FinishReason::stop);
    return text_of(output).size();
  };
  EXPECT_EQ(length_with(0, false), 2);
  EXPECT_EQ(length_with(4, false), 4);
  EXPECT_EQ(length_with(50, false), 6);
  EXPECT_EQ(length_with(0, true), 6);
}

TEST_F(GuidedEngine, ADeadEndFailsOnlyItsOwnRequest) {
  Request stuck = request_for(Constraint::Kind::regex, "xyz");
  stuck.sampling.stop_token_ids = {WordTokenizer::of_byte('y')};
  const Outcome outcome = run({stuck, request_for(Constraint::Kind::regex, "xyz")}, {});
  EXPECT_EQ(outcome.outputs[0].finish, FinishReason::error);
  EXPECT_EQ(text_of(outcome.outputs[0]), "x");
  EXPECT_EQ(text_of(outcome.outputs[1]), "xyz");
}

}  // namespace
}  // namespace tokenmill
