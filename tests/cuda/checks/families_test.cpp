#include "backend/op_suite.h"
#include "cuda/checks/served_model.h"
#include "cuda/checks/tiny_families.h"

namespace tokenmill {
namespace {

class NewerFamily : public testing::TestWithParam<std::string> {
 protected:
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
      logprobs_of(ServedModel(config_, {.speculation = {.enabled = false}}).answer({request}));
  ServedModel busy(config_, {.max_num_batched_tokens = 13, .speculation = {.always_draft = true}});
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
