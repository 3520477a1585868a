#include "engine/speculation/model_drafter.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "base/cache_needs.h"
#include "base/error.h"
#include "support/fake_model.h"
#include "support/generations.h"

namespace tokenmill {
namespace {

/// Plays the engine and the target at random. A wrong guess changes no output, so only a direct
/// check shows whether the draft model has read the right keys and states.
class DrafterTrial {
 public:
  DrafterTrial(const CacheLayout& layout, unsigned seed)
      : random_(seed),
        model_(kVocab, kContext, layout),
        limits_(random_limits(layout)),
        drafter_(make_model_drafter(model_, pool_, {limits_, kVocab, between(0, 3) > 0, seed})) {
    model_.reserve(limits_);
    model_.on_step = [this](const Batch&) {
      if (between(0, 199) == 0) throw PlannedFailure();
    };
  }

  int answers = 0;
  int wrong_answers = 0;

  void step() {
    while (std::ssize(jobs_) < limits_.sequences) add_job();
    for (int depth = 0, rounds = between(0, 11); depth < rounds; ++depth) run_round(depth);
    for (const auto& job : jobs_) {
      verify(*job);
      // As after a preemption.
      if (job->finished() || between(0, 59) == 0) drafter_->release(*job);
      if (job->finished()) texts_.push_back(job->tokens);
    }
    std::erase_if(jobs_, [](const auto& job) { return job->finished(); });
  }

  /// Whether a sequence that needs the whole pool still gets an answer.
  bool has_whole_pool() {
    for (const auto& job : jobs_) drafter_->release(*job);
    model_.on_step = {};
    Job job(test_request(9, kContext - 1, 1), kContext, {}, {});
    job.start();
    drafter_->prepare(job);
    CandidateSet named;
    const DraftQuery query{&job, &named, 0, 1};
    drafter_->propose({&query, 1});
    return named.model_choice.has_value();
  }

 private:
  struct PlannedFailure {};

  static constexpr int kVocab = 100;
  static constexpr int kContext = 260;

  int between(int least, int most) {
    return least + static_cast<int>(random_() % (most - least + 1));
  }

  ModelLimits random_limits(const CacheLayout& layout) {
    const int rows = between(4, 70);
    const auto least = static_cast<int>(blocks_needed(layout, kContext, rows));
    return {rows, between(1, 4), kContext, least * between(2, 8) / 2};
  }

  void add_job() {
    const int text = between(0, 1);
    Request request = test_request(text, between(1, 200), 1);
    if (!texts_.empty() && between(0, 1) == 0) {
      request.prompt = texts_[between(0, static_cast<int>(texts_.size()) - 1)];
      request.prompt.resize(between(1, kContext - 1));
    }
    request.sampling.max_tokens = between(1, kContext - static_cast<int>(request.prompt.size()));
    jobs_.push_back(
        std::make_unique<Job>(std::move(request), kContext, std::span<const TokenId>(), nullptr));
    jobs_.back()->start();
    drafter_->prepare(*jobs_.back());
  }

  /// Lengthens some drafts by a token, mostly after asking the model.
  void run_round(int depth) {
    std::vector<CandidateSet> candidate_sets(jobs_.size());
    std::vector<DraftQuery> queries;
    for (const auto& job : jobs_) {
      if (job->drafted != depth || std::ssize(job->tokens) + 1 >= job->max_length()) continue;
      if (between(0, 9) > 0)
        queries.push_back({job.get(), &candidate_sets[queries.size()], depth, 1});
    }
    try {
      if (between(0, 3) > 0) drafter_->propose(queries);
    } catch (const PlannedFailure&) {
      return;
    }
    for (const DraftQuery& query : queries) {
      if (query.named->model_choice) check_answer(query);
      query.job->extend_draft(between(0, 1));
    }
  }

  void check_answer(const DraftQuery& query) {
    const std::vector<float> logits = model_.expected_logits(query.job->tokens);
    const auto best = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
    ++answers;
    if ((*query.named)[best][feature::kModelChoice] != 1) ++wrong_answers;
  }

  void verify(Job& job) {
    if (between(0, 4) == 0) job.cut_draft(between(0, job.drafted));
    const int accepted = between(0, job.drafted);
    for (int i = 0; i <= job.drafted; ++i) {
      const TokenId guess = i < job.drafted ? job.tokens[job.known() + i] : 0;
      job.reading_at(job.known() + i - 1).scored->token = i < accepted ? guess : 1 - guess;
    }
    job.verify(job.remaining());
    drafter_->observe(job);
    DraftCounts counts;
    job.settle(counts);
    job.advance({});
  }

  std::mt19937 random_;
  ThreadPool pool_{1};
  FakeModel model_;
  ModelLimits limits_;
  std::unique_ptr<ModelDrafter> drafter_;
  std::vector<std::unique_ptr<Job>> jobs_;
  std::vector<std::vector<TokenId>> texts_;
};

class DrafterLayouts : public testing::TestWithParam<CacheLayout> {};

TEST_P(DrafterLayouts, EveryGuessIsWhatTheModelGivesAloneAndNoBlockLeaks) {
  int answers = 0;
  for (unsigned seed = 0; seed < 20; ++seed) {
    DrafterTrial trial(GetParam(), seed);
    for (int step = 0; step < 100; ++step) trial.step();
    EXPECT_EQ(trial.wrong_answers, 0) << "seed " << seed;
    EXPECT_TRUE(trial.has_whole_pool()) << "seed " << seed;
    answers += trial.answers;
  }
  EXPECT_GT(answers, 3000);
}

TEST(ModelDrafter, StopsReadingALongPromptWhenAStepHasTakenItsTime) {
  constexpr ModelLimits kLimits = {512, 1, 700, 50};
  ThreadPool pool(1);
  FakeModel model;
  model.reserve(kLimits);
  int rows = 0;
  model.on_step = [&](const Batch& batch) {
    rows += batch.rows();
    std::this_thread::sleep_for(std::chrono::milliseconds(11));
  };
  const auto drafter = make_model_drafter(
      model, pool, {.limits = kLimits, .target_vocab_size = 100, .step_seconds = 0.02});
  Job job(test_request(1, 600, 9), kLimits.context, {}, {});
  job.start();
  drafter->prepare(job);
  CandidateSet named;
  int steps = 0;
  for (const DraftQuery query{&job, &named, 0, 1}; !named.model_choice; ++steps) {
    drafter->begin_step(false);
    drafter->propose({&query, 1});
  }
  EXPECT_GE(steps, 600 / CostCurve::kMaxRows);
  EXPECT_EQ(rows, 600);
}

INSTANTIATE_TEST_SUITE_P(Layouts, DrafterLayouts,
                         testing::Values(CacheLayout{}, CacheLayout{.windows = {30}},
                                         CacheLayout{.windows = {0, 5, 40}},
                                         CacheLayout{.state_blocks = 5},
                                         CacheLayout{.windows = {20}, .state_blocks = 2}));

}  // namespace
}  // namespace tokenmill
