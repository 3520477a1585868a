#include <array>

#include "backend/op_suite.h"
#include "engine/device_sampler.h"

namespace tokenmill {
namespace {

/// Three blocks survey a row, and three warps draw from it.
constexpr int kVocab = 4203;

struct Question {
  std::vector<float> logits;
  SamplingParams params;
  std::vector<TokenId> tokens;
  std::vector<uint32_t> allowed;
  uint64_t seed;

  DrawContext context() const { return {seed, 1, tokens, 5, params.stop_token_ids, allowed}; }
};

/// Each setting is on in some questions. Coarse logits make ties.
Question random_question(unsigned seed) {
  std::mt19937 random(seed);
  const auto sometimes = [&] { return random() % 3 == 0; };
  Question question{.logits = normal_values(kVocab, seed), .seed = seed};
  const bool coarse = sometimes();
  for (float& logit : question.logits) logit = coarse ? std::round(logit * 3) : logit * 3;
  const auto best =
      static_cast<TokenId>(std::ranges::max_element(question.logits) - question.logits.begin());
  question.tokens = {1, 2, best, 3, 4, 7, best, 7, 8};
  SamplingParams& params = question.params;
  params.temperature = std::array{0.0F, 0.3F, 1.0F, 2.5F}[random() % 4];
  params.logprobs = static_cast<int>(random() % (kMaxLogprobs + 1));
  if (sometimes()) params.top_k = std::array{2, 40, 2000}[random() % 3];
  if (sometimes()) params.top_p = std::array{0.01F, 0.5F, 0.9F}[random() % 3];
  if (sometimes()) params.min_p = 0.2F;
  if (sometimes()) params.repetition_penalty = 1.7F;
  if (sometimes()) params.frequency_penalty = -4;
  if (sometimes()) params.presence_penalty = 1.5F;
  if (sometimes()) params.logit_bias = {{7, 6}, {4100, 9}};
  if (sometimes()) {
    params.min_tokens = 10;
    params.stop_token_ids = {best};
  }
  if (sometimes()) {
    question.allowed.resize((kVocab + 31) / 32);
    for (uint32_t& word : question.allowed) {
      word = ~0U;
      for (int halving = 0; halving < 3; ++halving) word &= random();
    }
  }
  return question;
}

std::vector<Drawn> draw_on_device(std::span<const float> logits, const DrawList& list) {
  const TestBackend backend(&subjects().front(), 1);
  const TestMatrix head(DType::f16, kVocab, 8, 1);
  backend.ops->load_matrices(std::array{head.source()}, {});
  backend.ops->reserve_scratch(static_cast<int>(list.draws().rows.size()));
  Accelerator& device = *backend.ops->accelerator();
  device.queue_draws(backend.buffer_of(logits, kVocab), list.draws());
  const std::span<const Drawn> drawn = device.wait_for_draws();
  return {drawn.begin(), drawn.end()};
}

void expect_same_score(const Drawn& drawn, std::span<const float> logits, int alternatives) {
  ScoredToken expected{.token = drawn.token, .top = std::vector<TokenLogprob>(alternatives)};
  ScoredToken actual = expected;
  Sampler(kVocab).score(logits, expected);
  read_score(drawn, actual);
  EXPECT_NEAR(actual.logprob, expected.logprob, 1e-5);
  EXPECT_EQ(actual.rank, expected.rank);
  ASSERT_EQ(actual.top.size(), expected.top.size());
  for (size_t i = 0; i < actual.top.size(); ++i) {
    EXPECT_EQ(actual.top[i].token, expected.top[i].token);
    EXPECT_NEAR(actual.top[i].logprob, expected.top[i].logprob, 1e-5);
  }
}

TEST(CudaSampling, DrawsAndScoresWhatTheHostDoes) {
  std::vector<Question> questions;
  std::vector<float> logits;
  DrawList list(kVocab);
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Question& question = questions.emplace_back(random_question(seed));
    append(logits, question.logits);
    list.add_draw(question.params, question.context(), true);
  }
  const std::vector<Drawn> drawn = draw_on_device(logits, list);
  Sampler sampler(kVocab);
  for (size_t i = 0; i < questions.size() && !HasFailure(); ++i) {
    SCOPED_TRACE(i);
    const Question& question = questions[i];
    Favourites expected;
    EXPECT_EQ(drawn[i].token,
              sampler.sample(question.logits, question.params, question.context(), &expected));
    expect_same_score(drawn[i], question.logits, *question.params.logprobs);
    Favourites actual;
    read_favourites(drawn[i], actual);
    for (size_t place = 0; place < actual.size(); ++place) {
      // The device leaves out the far tail.
      EXPECT_NEAR(actual[place].probability, expected[place].probability, 5e-5);
      EXPECT_TRUE(actual[place].probability == 0 || actual[place].token == expected[place].token);
    }
  }
}

TEST(CudaSampling, ScoresAGivenToken) {
  const std::vector<float> logits = normal_values(kVocab, 1);
  DrawList list(kVocab);
  list.add_score(77, 3);
  const Drawn drawn = draw_on_device(logits, list).front();
  EXPECT_EQ(drawn.token, 77);
  expect_same_score(drawn, logits, 3);
}

TEST(CudaSampling, TheNextStepTakesDrawnTokensBeforeTheHostHasThem) {
  const TestBackend backend(&subjects().front(), 1);
  Backend& ops = *backend.ops;
  const TestMatrix table(DType::f16, kVocab, 8, 1);
  ops.load_matrices(std::array{table.source()}, {});
  ops.reserve_scratch(3);
  const BufferId rows = ops.allocate_buffer(3, 8);
  DrawList list(kVocab);
  for (int i = 0; i < 2; ++i) list.add_draw({}, {}, false);
  Accelerator& device = *ops.accelerator();
  device.queue_draws(backend.buffer_of(normal_values(2 * kVocab, 1), kVocab), list.draws());
  Batch batch{{kFirstDrawnToken - 1, 5, kFirstDrawnToken}};
  ops.begin_step(batch);
  ops.embed(MatrixId{0}, rows);
  device.submit();
  const std::span<const Drawn> drawn = device.wait_for_draws();
  ASSERT_EQ(drawn.size(), 2U);
  const std::vector<float> fed = backend.read(rows, 3);
  batch.tokens = {drawn[1].token, 5, drawn[0].token};
  ops.begin_step(batch);
  ops.embed(MatrixId{0}, rows);
  EXPECT_TRUE(same_bits(fed, backend.read(rows, 3)));
}

TEST(CudaSampling, BrokenLogitsStillGiveAToken) {
  std::vector<float> logits;
  DrawList list(kVocab);
  for (const float fill : {NAN, -INFINITY, INFINITY, 0.0F}) {
    logits.insert(logits.end(), kVocab, fill);
    list.add_draw({.top_k = 5, .top_p = 0.5F, .logprobs = 3}, {}, true);
  }
  logits[3 * kVocab + 10] = NAN;
  logits[3 * kVocab + 20] = INFINITY;
  const std::vector<Drawn> drawn = draw_on_device(logits, list);
  for (const Drawn& each : drawn) {
    ScoredToken scored{.top = std::vector<TokenLogprob>(3)};
    read_score(each, scored);
    EXPECT_TRUE(each.token >= 0 && each.token < kVocab && std::isfinite(scored.logprob));
  }
  EXPECT_EQ(drawn[3].token, 20);
}

}  // namespace
}  // namespace tokenmill
