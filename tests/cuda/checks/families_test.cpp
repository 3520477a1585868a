#include "backend/op_suite.h"
#include "cuda/checks/tiny_families.h"
#include "cuda/checks/tiny_model.h"
#include "engine/engine.h"

namespace tokenmill {
namespace {

class NewerFamily : public testing::TestWithParam<std::string> {
 protected:
  /// A random model in an engine of its own.
  struct Served {
    Served(const ModelConfig& config, EngineOptions options)
        : model(random_model(config, on_gpu(), pool)) {
      options.max_model_len = 64;
      options.kv_cache_bytes = 160 * model->kv_block_bytes();
      engine.emplace(*model, pool, options, std::vector<TokenId>());
    }

    /// To the last of the requests, which all run together.
    GenerationUpdate answer(const std::vector<Request>& requests) {
      GenerationUpdate last;
      for (const auto& each : engine->submit_all(requests)) last = collect(*each);
      return last;
    }

    ThreadPool pool{1};
    std::unique_ptr<Model> model;
    std::optional<Engine> engine;
  };

  static std::vector<float> logprobs_of(const GenerationUpdate& answer) {
    EXPECT_EQ(answer.finish, FinishReason::length) << answer.error;
    std::vector<float> values;
    values.reserve(answer.tokens.size());
    for (const ScoredToken& token : answer.tokens) values.push_back(token.logprob);
    return values;
  }

  ModelConfig config_ = tiny_families().at(GetParam());
};

TEST_P(NewerFamily, MatchesTheReferenceWithTheSameBitsInStepsOfAnySize) {
  SoloRun run(config_, on_gpu());
  const std::vector<float> whole = run.logits({43});
  const double error =
      relative_error(whole, SoloRun(config_, {.backend = {Device::reference}}).logits({43}));
  RecordProperty("error", std::to_string(error));
  EXPECT_LT(error, kModelError);
  // The single rows recur, and so are replayed as a graph.
  EXPECT_TRUE(same_bits(run.logits({17, 1, 1, 1, 1, 5, 17}), whole));
}

TEST_P(NewerFamily, HasTheSameBitsAloneInABatchAndAfterAPrefixHit) {
  // Long enough for a checkpoint of a recurrent state.
  Request request = test_request(1, 50, 5);
  request.sampling.logprobs = 0;
  const std::vector<float> alone =
      logprobs_of(Served(config_, {.speculation = {.enabled = false}}).answer({request}));
  Served busy(config_, {.max_num_batched_tokens = 13, .speculation = {.always_draft = true}});
  const GenerationUpdate among_others =
      busy.answer({test_request(2, 3, 10), test_request(3, 9, 7), request});
  EXPECT_TRUE(same_bits(logprobs_of(among_others), alone));
  const GenerationUpdate again = busy.answer({request});
  EXPECT_GT(again.cached_tokens, 0);
  EXPECT_TRUE(same_bits(logprobs_of(again), alone));
}

std::vector<std::string> family_names() {
  std::vector<std::string> names;
  for (const auto& [name, config] : tiny_families()) names.push_back(name);
  return names;
}

INSTANTIATE_TEST_SUITE_P(Cuda, NewerFamily, testing::ValuesIn(family_names()),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace tokenmill
