#include <gmock/gmock.h>

#include <algorithm>

#include "base/json.h"
#include "engine/engine.h"
#include "engine/reasoning_budget.h"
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

TEST_F(GuidedEngine, ReasoningEndsAtItsBudgetHoweverItIsComputed) {
  const auto bytes = [](std::string_view text) {
    std::vector<TokenId> tokens;
    for (const char byte : text) tokens.push_back(WordTokenizer::of_byte(byte));
    return tokens;
  };
  std::vector<Request> requests;
  for (int seed = 0; seed < 12; ++seed) {
    const bool opens = seed % 3 == 0;
    Request& request = requests.emplace_back(request_for(
        Constraint::Kind::regex, opens ? "<t>[ab]*</t>\n[ab]{70}" : "[ab]*</t>\n[ab]{70}", seed));
    if (seed % 3 == 1) request.grammar = nullptr;
    SamplingParams& sampling = request.sampling;
    sampling.max_tokens = 120;
    sampling.logit_bias = {{WordTokenizer::of_byte('a'), 100}, {WordTokenizer::of_byte('b'), 97}};
    if (seed % 2 == 0) sampling.logprobs = 2;
    sampling.reasoning_budget = std::make_shared<ReasoningBudget>(
        ReasoningBudget{3 * seed, &tokenizer, opens ? "<t>" : "", "</t>", bytes("</t>\n")});
  }
  const Outcome alone = run(requests, {.max_num_seqs = 1, .speculation = {.enabled = false}});
  const Outcome drafted = run(requests, {.speculation = eager}, 2);
  const Outcome crowded =
      run(requests, {.kv_cache_bytes = 16 * FakeModel::kBlockBytes, .speculation = eager});
  EXPECT_GT(drafted.stats.drafts.accepted_tokens, 0);
  EXPECT_GT(crowded.stats.preemptions, 0);
  for (int i = 0; i < 12; ++i) {
    EXPECT_THAT(text_of(alone.outputs[i]),
                testing::MatchesRegex(fmt::format("(<t>)?[ab]{{{}}}</t>\n[ab]{{70,}}", 3 * i)));
    for (const Outcome* other : {&drafted, &crowded}) {
      ASSERT_EQ(token_ids(other->outputs[i]), token_ids(alone.outputs[i]));
      for (size_t at = 0; at < alone.outputs[i].tokens.size(); ++at) {
        EXPECT_EQ(other->outputs[i].tokens[at].logprob, alone.outputs[i].tokens[at].logprob);
      }
    }
  }
}

TEST_F(GuidedEngine, ABudgetCutsNoCharacterAndNoReasoningThatIsNotThere) {
  const ReasoningBudget budget = {2, &tokenizer, "<t>", "</t>", {WordTokenizer::kEnd}};
  const auto is_forced_after = [&](std::string_view text) {
    ReasoningProgress progress(budget);
    for (const char byte : text) progress.accept(WordTokenizer::of_byte(byte));
    return progress.forced().has_value();
  };
  for (const char* text : {"\n<t>ab", "<t>a日", "<t><<<<<<"}) EXPECT_TRUE(is_forced_after(text));
  for (const char* text : {"<t>a", "<t>a\xE6\x97", "<t>a</", "<t></t>abc", "a<t>abc"}) {
    EXPECT_FALSE(is_forced_after(text)) << text;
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

TEST_F(GuidedEngine, AModelThatWouldRepeatANameRunsOutOfThem) {
  const std::string schema =
      R"({"type": "object", "propertyNames": {"pattern": "^(name|tags|ab?)$"},
                                 "additionalProperties": {"const": true}})";
  std::vector<Request> requests;
  for (int seed = 0; seed < 4; ++seed) {
    requests.push_back(request_for(Constraint::Kind::json_schema, schema, seed));
    requests.back().sampling.logit_bias = {{WordTokenizer::of_byte('}'), -50},
                                           {WordTokenizer::of_byte(' '), -100},
                                           {WordTokenizer::of_byte('\n'), -100}};
  }
  const Outcome plain = run(requests, {.speculation = {.enabled = false}});
  const Outcome drafted = run(requests, {.speculation = eager});
  EXPECT_GT(drafted.stats.drafts.accepted_tokens, 0);
  for (size_t i = 0; i < requests.size(); ++i) {
    const std::string text = text_of(plain.outputs[i]);
    EXPECT_EQ(plain.outputs[i].finish, FinishReason::stop);
    EXPECT_EQ(std::ranges::count(text, ':'), 4) << text;
    EXPECT_EQ(parse_json(text, "the output").size(), 4) << text;
    EXPECT_EQ(token_ids(drafted.outputs[i]), token_ids(plain.outputs[i]));
  }
}

TEST(SlowMasks, DelayOnlyTheirOwnRequests) {
  // Each word leads to states of its own, so that a mask takes several slices.
  std::vector<std::string> words(600);
  for (size_t i = 0; i < words.size(); ++i) {
    for (int at = 0; at < 12; ++at) words[i] += (hash_step(i, at) & 1) != 0 ? 'a' : 'z';
  }
  const WordTokenizer tokenizer(words);
  GrammarCache cache(tokenizer, tokenizer.size());
  ThreadPool pool(1);
  FakeModel model(tokenizer.size());
  Engine engine(model, pool, {.kv_cache_bytes = 2000 * FakeModel::kBlockBytes},
                {WordTokenizer::kEnd});
  constexpr int kChoices = 64;
  constexpr int kTokens = 40;
  Request slow = test_request(0, 4, kTokens);
  slow.sampling.temperature = 1;
  slow.sampling.seed = 1;
  slow.grammar = cache.get(
      {Constraint::Kind::ebnf, R"(root ::= s  s ::= [a-m ] s [0-9] | [n-z] s [A-Z] | ".")"});
  std::vector<Request> requests;
  for (slow.choice = 0; slow.choice < kChoices; ++slow.choice) requests.push_back(slow);
  for (const uint64_t tenant : {0, 1}) {
    requests.push_back(test_request(1, 4, kTokens));
    requests.back().tenant = tenant;
    requests.back().grammar = cache.get({Constraint::Kind::regex, "[0-9]{100}"});
  }

  auto generations = engine.submit_all(requests);
  const auto end_of = [&](int index) {
    return collect(*generations[index]).tokens.at(kTokens - 1).time;
  };
  const auto end = std::max(end_of(kChoices), end_of(kChoices + 1));
  int64_t meanwhile = 0;
  for (int choice = 0; choice < kChoices; ++choice) {
    generations[choice]->cancel();
    meanwhile += std::ranges::count_if(collect(*generations[choice]).tokens,
                                       [&](const ScoredToken& token) { return token.time <= end; });
  }
  EXPECT_LT(meanwhile, kChoices * kTokens / 4);

  slow.sampling.max_tokens = 3;
  const GenerationUpdate alone = collect(*engine.submit(slow));
  EXPECT_EQ(alone.finish, FinishReason::length) << alone.error;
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
