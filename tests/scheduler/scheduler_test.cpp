#include <gmock/gmock.h>

#include "scheduler/harness.h"

namespace tokenmill {
namespace {

using testing::ElementsAre;

constexpr int kRows = 64;

SchedulerOptions pool_of(int blocks, int max_sequences = 8) {
  return {.kv_blocks = blocks,
          .max_sequences = max_sequences,
          .max_rows = kRows,
          .context = blocks * kBlockTokens};
}

int cached_when_run(Harness& harness, const TestRequest& request) {
  const TestSequence& sequence = harness.add(request);
  harness.drain(kRows);
  return sequence.cached_tokens;
}

TEST(BlockOrder, FreedBlocksAreReusedBeforeFreshOnes) {
  SchedulerOptions options = pool_of(100);
  options.prefix_caching = false;
  Harness harness(options);
  harness.add({counting(0, 40)});
  EXPECT_THAT(harness.step(kRows).blocks, ElementsAre(0, 1, 2));
  harness.add({counting(0, 60)});
  EXPECT_THAT(harness.step(kRows).blocks, ElementsAre(0, 1, 2, 3));
}

TEST(PrefixCache, SuppliesFullBlocksButNeverTheLastToken) {
  Harness harness(pool_of(100));
  EXPECT_EQ(cached_when_run(harness, {counting(0, 50)}), 0);
  EXPECT_EQ(cached_when_run(harness, {counting(0, 50)}), 48);
  EXPECT_EQ(cached_when_run(harness, {counting(0, 48)}), 32);
  EXPECT_EQ(cached_when_run(harness, {counting(16, 34)}), 0);
  EXPECT_EQ(harness.stats().prefix_cache_hits, 80);
  EXPECT_EQ(harness.stats().prefix_cache_queries, 182);
}

TEST(PrefixCache, IsSharedOnlyUnderOneSalt) {
  Harness harness(pool_of(100));
  EXPECT_EQ(cached_when_run(harness, {.prompt = counting(0, 40), .salt = "a"}), 0);
  EXPECT_EQ(cached_when_run(harness, {.prompt = counting(0, 40), .salt = "b"}), 0);
  EXPECT_EQ(cached_when_run(harness, {.prompt = counting(0, 40)}), 0);
  EXPECT_EQ(cached_when_run(harness, {.prompt = counting(0, 40), .salt = "a"}), 32);
}

TEST(PrefixCache, EvictsTheLeastRecentlyUsedTailFirst) {
  Harness harness(pool_of(7));
  cached_when_run(harness, {counting(0, 49)});
  cached_when_run(harness, {counting(100, 49)});
  EXPECT_EQ(cached_when_run(harness, {counting(0, 49)}), 48);
  cached_when_run(harness, {counting(200, 17)});
  EXPECT_EQ(cached_when_run(harness, {counting(100, 49)}), 32);
}

TEST(PrefixCache, KeepsCancelledWorkButNotFailedWork) {
  Harness harness(pool_of(100));
  TestSequence& cancelled = harness.add({counting(0, 200)});
  harness.step(kRows);
  harness.cancel(cancelled);
  harness.add({counting(0, 200)});
  harness.fail_step(kRows);
  EXPECT_EQ(cached_when_run(harness, {counting(0, 200)}), kRows);
}

TEST(PrefixCache, RequestsWithOnePromptComputeItOnce) {
  for (const int length : {20, 200}) {
    Harness harness(pool_of(100));
    for (int choice = 0; choice < 4; ++choice) harness.add({counting(0, length)});
    harness.drain(kRows - 3);
    int rows = 0;
    for (const TestSequence& sequence : harness.sequences()) rows += sequence.rows_computed;
    EXPECT_EQ(rows, length + 3 * (length % kBlockTokens));
  }
}

TEST(PrefixCache, IsNotReadWhereLogitsAreWanted) {
  Harness harness(pool_of(100));
  cached_when_run(harness, {counting(0, 100)});
  EXPECT_EQ(cached_when_run(harness, {.prompt = counting(0, 100), .all_logits = true}), 0);
}

TEST(Scheduling, DecodesGoOnThroughALongPrefill) {
  Harness harness(pool_of(100));
  const TestSequence& decoding = harness.add({counting(0, 4), 6});
  harness.step(kRows);
  const TestSequence& reading = harness.add({counting(100, 1000)});
  harness.drain(kRows);
  EXPECT_EQ(decoding.finished_at, 6);
  EXPECT_GT(reading.finished_at, 6);
}

TEST(Scheduling, AShortPromptPassesALongOne) {
  Harness harness(pool_of(100));
  harness.add({counting(100, 1000)});
  harness.step(kRows);
  const TestSequence& brief = harness.add({counting(0, 30)});
  harness.drain(kRows);
  EXPECT_EQ(brief.finished_at, 2);
}

TEST(Scheduling, ALongPromptIsNotStarvedByShortOnes) {
  Harness harness(pool_of(100));
  const TestSequence& lengthy = harness.add({counting(0, 4 * kRows)});
  for (int step = 1; step <= 4 * (kMaxOvertakes + 1); ++step) {
    harness.add({counting(1000 * step, kRows)});
    harness.step(kRows);
  }
  EXPECT_FALSE(lengthy.live);
}

TEST(Scheduling, PriorityGoesFirstUntilAgeOverrulesIt) {
  Harness harness(pool_of(100, 1));
  const TestSequence& patient = harness.add({.prompt = {1}, .priority = 1'000'000});
  for (int i = 0; i < 30; ++i) harness.add({.prompt = {2}});
  const TestSequence& urgent = harness.add({.prompt = {3}, .priority = -1});
  harness.drain(kRows);
  EXPECT_EQ(urgent.finished_at, 1);
  EXPECT_EQ(patient.finished_at, kMaxOvertakes + 1);
}

TEST(Scheduling, PreemptionTakesTheLowestPriority) {
  Harness harness(pool_of(6));
  const TestSequence& low = harness.add({.prompt = counting(0, 16), .output = 60, .priority = 1});
  harness.step(kRows);
  const TestSequence& high = harness.add({.prompt = counting(100, 16), .output = 60});
  harness.drain(kRows);
  EXPECT_EQ(high.preemptions, 0);
  EXPECT_GT(low.preemptions, 0);
}

TEST(Tenants, TakeTurnsWhateverTheirPriorities) {
  Harness harness(pool_of(100, 1));
  for (int i = 0; i < 20; ++i) harness.add({.prompt = {1}, .priority = -100, .tenant = 1});
  const TestSequence& other = harness.add({.prompt = {2}, .tenant = 2});
  harness.drain(kRows);
  EXPECT_EQ(other.finished_at, 2);
}

TEST(Tenants, ANewcomerGetsItsShareOfTheSlotsAtOnce) {
  Harness harness(pool_of(100, 4));
  for (int i = 0; i < 4; ++i) harness.add({.prompt = {i}, .output = 50, .tenant = 1});
  harness.step(kRows);
  for (int i = 0; i < 4; ++i) harness.add({.prompt = {i}, .output = 50, .tenant = 2});
  for (int step = 0; step < 10; ++step) harness.step(kRows);
  std::vector<int> computed;
  for (const TestSequence& sequence : harness.sequences()) computed.push_back(sequence.computed);
  EXPECT_THAT(computed, ElementsAre(11, 11, 0, 0, 10, 10, 0, 0));
}

TEST(Tenants, OneSequenceCannotKeepThePoolFromOthersAndStillEnds) {
  Harness harness(pool_of(40));
  const TestSequence& large = harness.add({.prompt = counting(0, 520), .output = 120, .tenant = 1});
  while (!large.has_sampled) harness.step(kRows);
  for (int round = 0; large.live; ++round) {
    ASSERT_LT(round, 20);
    const TestSequence& small =
        harness.add({.prompt = counting(1000 + round, 130), .output = 2, .tenant = 2});
    int steps = 0;
    for (; small.live; ++steps) harness.step(kRows);
    EXPECT_LT(steps, round == 0 ? 8 : 50);
  }
}

TEST(Tenants, WhoeverHoldsMostBlocksGivesWayHoweverFewItsSequences) {
  Harness harness(pool_of(40));
  for (int i = 0; i < 4; ++i) harness.add({.prompt = {i}, .output = 60, .tenant = 1});
  harness.add({.prompt = counting(100, 440), .output = 100, .tenant = 2});
  for (int step = 0; step < 20; ++step) harness.step(kRows);
  // It cannot start, and so must neither evict the small ones nor hold up another.
  harness.add({.prompt = counting(1000, 600), .tenant = 2});
  const TestSequence& late = harness.add({.prompt = {9}, .tenant = 1});
  harness.step(kRows);
  EXPECT_FALSE(late.live);
  harness.drain(kRows);
  EXPECT_GT(harness.stats().preemptions, 0);
  for (int i = 0; i < 4; ++i) EXPECT_EQ(harness.sequences()[i].preemptions, 0);
}

TEST(Tenants, ANewcomerDoesNotWaitForSequencesThatWereJustPreempted) {
  Harness harness(pool_of(40));
  for (int i = 0; i < 40; ++i) harness.add({.prompt = {i}, .output = 300, .tenant = 1});
  for (int round = 0; round < 60; ++round) {
    for (int step = 0; step < 8; ++step) harness.step(kRows);
    const TestSequence& small = harness.add({.prompt = counting(100 * round, 40), .tenant = 2});
    int steps = 0;
    for (; small.live; ++steps) harness.step(kRows);
    ASSERT_LT(steps, 8) << round;
  }
}

TEST(Tenants, SharePrefillRowsEqually) {
  Harness harness(pool_of(400));
  for (int i = 0; i < 5; ++i) harness.add({.prompt = counting(1000 * i, 500), .tenant = 1});
  for (int step = 0; step < 10; ++step) harness.step(kRows);
  const TestSequence& other = harness.add({.prompt = counting(9000, 2000), .tenant = 2});
  for (int step = 0; step < 20; ++step) harness.step(kRows);
  EXPECT_NEAR(other.rows_computed, 10 * kRows, kRows);
}

}  // namespace
}  // namespace tokenmill
