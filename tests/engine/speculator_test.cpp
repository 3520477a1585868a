#include "engine/speculation/speculator.h"

#include <gtest/gtest.h>

#include <cmath>
#include <deque>
#include <functional>
#include <random>

#include "engine/speculation/suffix_store.h"
#include "support/generations.h"

namespace tokenmill {
namespace {

using Machine = std::function<double(int rows)>;

/// Memory bounds a step up to `free_rows` rows, and arithmetic from there on.
Machine machine_with(double free_rows) {
  return [free_rows](int rows) { return std::max(1.0, rows / free_rows); };
}

/// Decodes on a simulated machine whose times are noisy and drift, and returns the speed-up. Each
/// token follows from the one before it with probability `regularity`, and is random otherwise.
double simulated_speedup(const Machine& machine, int streams, double regularity,
                         bool branches = true) {
  constexpr int kVocabulary = 32;
  constexpr int kOutput = 800;
  Scheduler scheduler(
      {.kv_blocks = 900, .max_sequences = streams, .max_rows = 512, .context = 820});
  Speculator speculator({.branches = branches}, nullptr, 1);
  Sampler sampler(kVocabulary);
  std::deque<Job> jobs;
  for (int stream = 0; stream < streams; ++stream) {
    Job& job = jobs.emplace_back(test_request(stream, 1, kOutput, kVocabulary), 820,
                                 std::span<const TokenId>(), nullptr);
    scheduler.add(job, job.max_length());
    job.start();
    speculator.prepare(job);
  }
  std::mt19937 random(streams);
  std::normal_distribution<double> noise(0, 0.04);
  double time = 0;
  double plain_time = 0;
  DraftCounts counts;
  // Until the first stream ends, so that the batch stays full.
  for (int steps = 0; scheduler.stats().running == streams || steps == 0; ++steps) {
    scheduler.admit();
    speculator.draft(scheduler.running(), scheduler.demand(), 512);
    const Step& step = scheduler.plan(512);
    const Batch& batch = step.batch;
    for (int row = 0; row < batch.rows(); ++row) {
      const int branch = row - static_cast<int>(step.logit_sequences.size());
      Job& job =
          Job::of(branch < 0 ? step.logit_sequences[row] : step.sequences[batch.trunks[branch]]);
      if (branch >= 0 && !job.take_branch()) continue;
      const uint64_t bits =
          hash_step(hash_step(job.arrival, batch.positions[row]), batch.tokens[row]);
      const bool regular = static_cast<double>(bits >> 44) * 0x1p-20 < regularity;
      std::vector<float> logits(kVocabulary);
      logits[(regular ? batch.tokens[row] + 1 : bits) % kVocabulary] = 5;
      job.read_logits(batch.positions[row], logits, sampler, true);
    }
    for (int i = 0; i < streams; ++i)
      Job::of(step.sequences[i]).verify(batch.sequences[i].row_count);
    time += machine(batch.rows());
    speculator.observe(
        step, machine(batch.rows()) * std::exp(noise(random) + 0.3 * std::sin(steps / 40.0)));
    for (Job& job : jobs) job.settle(counts);
    scheduler.commit();
    for (Job& job : jobs) {
      plain_time += (1 + job.accepted()) * machine(streams) / streams;
      job.advance({});
      if (job.finished()) scheduler.remove(job);
    }
  }
  return plain_time / time;
}

TEST(DraftScorer, LearnsForOneScopeAlone) {
  DraftScorer scorer(true);
  const auto guess = [&](uint64_t scope) {
    Job job(test_request(0, 4, 4), 8, {}, {});
    job.start();
    job.draft_state().scope = scope;
    CandidateSet named;
    named[7];
    const DraftQuery query{&job, &named, 0, 1};
    const float probability = scorer.score(query).probability;
    scorer.learn(query, 7);
    return probability;
  };
  const float untaught = guess(1);
  EXPECT_GT(guess(1), untaught);
  EXPECT_EQ(guess(2), untaught);
  EXPECT_EQ(guess(1 + (1 << 20)), untaught);
}

TEST(Speculator, FillsTheRowsThatAreFree) {
  // Four rows at 0.8 each give 2.95 tokens, once the pattern has been learned.
  EXPECT_GT(simulated_speedup(machine_with(4), 1, 0.8), 2);
  EXPECT_GT(simulated_speedup(machine_with(8), 2, 0.8), 2);
  EXPECT_GT(simulated_speedup(machine_with(12), 1, 1), 5);
}

TEST(Speculator, BacksOffWhereDraftsDoNotPay) {
  EXPECT_GT(simulated_speedup(machine_with(4), 1, 0), 0.97);
  for (const int streams : {1, 4, 16}) {
    EXPECT_GT(simulated_speedup(machine_with(1), streams, 0.6), 0.97) << streams;
  }
  // A kernel whose next tile starts just after the batch.
  const Machine tiled = [](int rows) { return std::ceil(rows / 4.0); };
  EXPECT_GT(simulated_speedup(tiled, 4, 0.6), 0.97);
}

TEST(Speculator, ASecondGuessPaysWhereRowsAreFree) {
  EXPECT_GT(simulated_speedup(machine_with(40), 1, 0.3),
            simulated_speedup(machine_with(40), 1, 0.3, false));
}

TEST(SuffixStore, FindsWhatAScanOfItsLatestTokensFinds) {
  constexpr int kCapacity = 64;
  SuffixStore store(kCapacity);
  std::mt19937 random(1);
  const auto random_text = [&] {
    std::vector<TokenId> text(1 + random() % 20);
    for (TokenId& token : text) token = static_cast<TokenId>(random() % 4);
    return text;
  };
  // Scope, index in its text, and token.
  std::deque<std::array<int, 3>> kept;
  for (int round = 0; round < 300; ++round) {
    const std::vector<TokenId> added = random_text();
    store.add(round % 3, added, 0);
    for (int i = 0; i < std::ssize(added); ++i) kept.push_back({round % 3, i, added[i]});
    while (kept.size() > kCapacity) kept.pop_front();

    const std::vector<TokenId> text = random_text();
    Matches expected;
    for (int at = static_cast<int>(kept.size()) - 1; at > 0; --at) {
      const int most = std::min({kept[at][1], at, static_cast<int>(text.size())});
      int length = 0;
      while (length < most && kept[at - 1 - length][2] == text.rbegin()[length]) ++length;
      if (kept[at][0] == 0 && length > 0) expected.offer({kept[at][2], length, true});
    }
    const Matches found = store.find(0, text);
    ASSERT_EQ(found.list().size(), expected.list().size());
    for (size_t i = 0; i < found.list().size(); ++i) {
      ASSERT_EQ(found.list()[i].length, expected.list()[i].length);
      ASSERT_EQ(found.list()[i].next, expected.list()[i].next);
    }
  }
}

}  // namespace
}  // namespace tokenmill
