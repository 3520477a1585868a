#include <gmock/gmock.h>

#include "base/solo_batch.h"
#include "scheduler/harness.h"

namespace tokenmill {
namespace {

constexpr int kChunk = 64;
constexpr int kWindow = 100;
constexpr int kStateBlocks = 100;

CacheLayout only_windows() {
  return {.windows = {kWindow}};
}

CacheLayout mostly_windows() {
  return {.windows = {0, kWindow, kWindow, kWindow}};
}

CacheLayout hybrid() {
  return {.state_blocks = kStateBlocks};
}

SchedulerOptions pool_for(const CacheLayout& layout, int blocks, int context = 4096) {
  return {.kv_blocks = blocks,
          .max_sequences = 8,
          .max_rows = kChunk,
          .context = context,
          .layout = layout};
}

const TestSequence& run_alone(Harness& harness, const TestRequest& request) {
  const TestSequence& sequence = harness.add(request);
  harness.drain(kChunk);
  return sequence;
}

/// The first `kept` tokens, and then `added` that no other text has.
std::vector<TokenId> continued(std::vector<TokenId> tokens, int kept, int added) {
  static TokenId fresh = 100'000;
  tokens.resize(kept);
  for (int i = 0; i < added; ++i) tokens.push_back(fresh++);
  return tokens;
}

int rows_in_all(Harness& harness) {
  int rows = 0;
  for (const TestSequence& sequence : harness.sequences()) rows += sequence.rows_computed;
  return rows;
}

class EveryLayout : public testing::TestWithParam<CacheLayout> {
 protected:
  Harness harness{pool_for(GetParam(), 4000)};
};

TEST_P(EveryLayout, TheNextTurnComputesLittleMoreThanItsNewTokens) {
  for (const bool drafts : {false, true}) {
    if (drafts) harness.next_draft = [] { return TestDraft{.length = 15}; };
    std::vector<TokenId> chat = continued({}, 0, 1000);
    for (int turn = 0; turn < 3; ++turn) {
      const TestSequence& sequence = run_alone(harness, {chat, 300});
      const int computed = static_cast<int>(chat.size()) - sequence.cached_tokens;
      EXPECT_LE(computed, turn == 0 ? 1000 : 50 + (drafts ? 160 : 2 * kBlockTokens));
      chat = continued(sequence.tokens, sequence.known(), 50);
    }
  }
}

TEST_P(EveryLayout, TheNextTurnMayRewriteThePromptsTailAndDropTheReasoning) {
  for (const int length : {1000, 1008, 1009}) {
    const TestSequence& first = run_alone(harness, {continued({}, 0, length), 300});
    const TestSequence& second = run_alone(harness, {continued(first.tokens, length - 10, 80)});
    EXPECT_GT(second.cached_tokens, length - 2 * kBlockTokens);
  }
}

TEST_P(EveryLayout, TheNextTurnMayPartFromALongAnswerAnywhere) {
  for (const bool drafts : {false, true}) {
    if (drafts) harness.next_draft = [] { return TestDraft{.length = 15}; };
    const TestSequence& first = run_alone(harness, {continued({}, 0, 200), 1800});
    // From the start on, so that none gains from the checkpoint at another's fork.
    for (const int kept : {300, 777, 1400, 1750, 1983, 1999}) {
      const TestSequence& second = run_alone(harness, {continued(first.tokens, kept, 10)});
      EXPECT_LE(kept - second.cached_tokens, std::max(144, kept / 10)) << kept;
    }
  }
}

TEST_P(EveryLayout, ChoicesAndRepeatsComputeThePromptOnce) {
  for (int choice = 0; choice < 4; ++choice) harness.add({counting(0, 2000)});
  harness.drain(kChunk);
  run_alone(harness, {counting(0, 2000)});
  EXPECT_LE(rows_in_all(harness), 2000 + 4 * 2 * kBlockTokens);
}

TEST_P(EveryLayout, ASystemPromptIsSoonSharedInFull) {
  const auto ask = [&] {
    return run_alone(harness, {continued(counting(0, 2000), 2000, 70)}).cached_tokens;
  };
  EXPECT_EQ(ask(), 0);
  EXPECT_GE(ask(), 1900);
  EXPECT_EQ(ask(), 2000);
}

TEST_P(EveryLayout, RequestsThatArriveTogetherComputeTheirSystemPromptOnce) {
  for (int i = 0; i < 4; ++i) harness.add({continued(counting(0, 1008), 1008, 200)});
  harness.drain(kChunk);
  EXPECT_LE(rows_in_all(harness), 1008 + 4 * 200);
}

TEST_P(EveryLayout, TenantsThatTakeTurnsComputeTheirSystemPromptOnce) {
  for (int i = 0; i < 4; ++i) {
    harness.add({.prompt = continued(counting(0, 1008), 1008, 200 - 20 * i),
                 .tenant = static_cast<uint64_t>(i % 3)});
  }
  harness.drain(kChunk);
  EXPECT_EQ(rows_in_all(harness), 1008 + 200 + 180 + 160 + 140);
}

TEST_P(EveryLayout, NothingIsSharedAcrossSalts) {
  harness.add({.prompt = counting(0, 200), .salt = "a"});
  EXPECT_EQ(run_alone(harness, {.prompt = counting(0, 200), .salt = "b"}).cached_tokens, 0);
  EXPECT_EQ(run_alone(harness, {.prompt = counting(0, 200)}).cached_tokens, 0);
  EXPECT_GE(run_alone(harness, {.prompt = counting(0, 200), .salt = "a"}).cached_tokens, 176);
}

TEST_P(EveryLayout, ACancelledPrefillStaysCached) {
  TestSequence& cancelled = harness.add({counting(0, 2000)});
  for (int step = 0; step < 5; ++step) harness.step(kChunk);
  harness.cancel(cancelled);
  EXPECT_EQ(run_alone(harness, {counting(0, 2000)}).cached_tokens, 5 * kChunk);
}

TEST_P(EveryLayout, ASoloBatchComputesWhatTheSchedulerWould) {
  const std::vector<TokenId> tokens = counting(0, 13 * 37);
  SoloBatch solo(GetParam(), 13 * 37, 37);
  HashingCache cache(solo.blocks(), GetParam());
  std::vector<uint64_t> hashes(37);
  for (int chunk = 0; chunk < 2 * 13; ++chunk) {
    const int first = chunk % 13 * 37;
    cache.forward(solo.next(std::span(tokens).subspan(first, 37), first, 1), hashes);
    EXPECT_EQ(hashes.back(),
              HashingCache::expected(std::span(tokens).first(first + 37), GetParam()));
  }
}

INSTANTIATE_TEST_SUITE_P(Layouts, EveryLayout,
                         testing::Values(only_windows(), mostly_windows(), hybrid()));

TEST(Windows, StopGrowing) {
  SchedulerOptions options = pool_for(only_windows(), 1000);
  options.prefix_caching = false;
  Harness harness(options);
  run_alone(harness, {counting(0, 3000), 200});
  EXPECT_EQ(harness.most_in_use, blocks_for(kWindow + kChunk));
  EXPECT_EQ(harness.highest_block + 1, harness.most_in_use);
}

TEST(Windows, LeaveOnlyATrailInThePrefixCache) {
  Harness harness(pool_for(only_windows(), 2000, 20'000));
  const TestSequence& first = run_alone(harness, {counting(0, 20'000 - 1)});
  EXPECT_LE(harness.highest_block, blocks_for(2048 + kWindow + kChunk));
  const auto cached_after = [&](int kept) {
    return run_alone(harness, {continued(first.tokens, kept, 3000)}).cached_tokens;
  };
  // The first request to part further back leaves its window there for the next.
  EXPECT_EQ(cached_after(4000), 0);
  EXPECT_EQ(cached_after(4000), 4000);
  EXPECT_EQ(run_alone(harness, {continued(first.tokens, 18'000, 9)}).cached_tokens, 18'000);
}

TEST(Windows, KeepThePromptsEndThroughALongAnswer) {
  Harness harness(pool_for(only_windows(), 2000));
  const TestSequence& first = run_alone(harness, {counting(0, 200), 2300});
  EXPECT_EQ(run_alone(harness, {continued(first.tokens, 195, 9)}).cached_tokens, 192);
}

TEST(Windows, LetSequencesLongerThanThePoolRunTogether) {
  Harness harness(pool_for(only_windows(), 40));
  for (int i = 0; i < 3; ++i) harness.add({counting(10'000 * i, 2000), 50});
  harness.step(kChunk);
  EXPECT_EQ(harness.stats().running, 3);
  harness.drain(kChunk);
  EXPECT_EQ(harness.stats().preemptions, 0);
}

TEST(Windows, AHitNeedsOnlyTheWindowBeforeItsEnd) {
  Harness harness(pool_for(only_windows(), 30));
  const TestSequence& first = run_alone(harness, {counting(0, 2000), 600});
  EXPECT_EQ(run_alone(harness, {continued(first.tokens, 2600, 20)}).cached_tokens, 2592);
  EXPECT_EQ(run_alone(harness, {continued(first.tokens, 1990, 20)}).cached_tokens, 1984);
  EXPECT_EQ(run_alone(harness, {continued(first.tokens, 1000, 20)}).cached_tokens, 0);
}

TEST(Windows, WhatALongPromptPassesDoesNotDisplaceOtherChats) {
  Harness harness(pool_for(mostly_windows(), 400));
  const TestSequence& chat = run_alone(harness, {counting(0, 1000), 10});
  run_alone(harness, {counting(10'000, 3000)});
  EXPECT_EQ(run_alone(harness, {continued(chat.tokens, 1010, 20)}).cached_tokens, 1008);
}

TEST(Checkpoints, AreFewHoweverLongTheSequence) {
  Harness harness(pool_for(hybrid(), 9000, 20'000));
  run_alone(harness, {counting(0, 15'000), 200});
  EXPECT_LE(harness.highest_block, blocks_for(15'200) + (kUsualCheckpoints + 2) * kStateBlocks);
}

TEST(Checkpoints, InALongAnswerDoNotDisplaceItsPromptsOrOtherChats) {
  Harness harness(pool_for(hybrid(), 12 * kStateBlocks));
  const TestSequence& other = run_alone(harness, {counting(0, 100), 60});
  const TestSequence& chat = run_alone(harness, {counting(1000, 100), 2000});
  EXPECT_EQ(run_alone(harness, {continued(other.tokens, 160, 5)}).cached_tokens, 144);
  EXPECT_EQ(run_alone(harness, {continued(chat.tokens, 95, 5)}).cached_tokens, 80);
  EXPECT_EQ(run_alone(harness, {continued(chat.tokens, 2100, 5)}).cached_tokens, 2096);
}

TEST(Checkpoints, GiveWayToRunningSequences) {
  Harness harness(pool_for(hybrid(), 4 * kStateBlocks + 4 * blocks_for(400), 400));
  for (int i = 0; i < 9; ++i) harness.add({counting(1000 * i, 300), 100});
  harness.drain(kChunk);
  EXPECT_EQ(harness.stats().preemptions, 0);
  EXPECT_GT(harness.restored_states, 0);
}

TEST(Checkpoints, DraftsAreCutToWhatAStateCanTakeBack) {
  Harness harness(pool_for(hybrid(), 1000));
  harness.next_draft = [] { return TestDraft{.length = 15, .wrong_at = 3}; };
  harness.add({counting(0, 5), 100});
  harness.step(kChunk);
  EXPECT_EQ(harness.step(kChunk).rows(), 1 + kMaxUnfoldedRows);
  harness.drain(kChunk);
}

TEST(PendingTokens, AreNotCachedUntilTheyAreKnown) {
  Scheduler scheduler(pool_for({}, 300));
  Sequence sequence{.tokens = counting(0, 15), .next_logit = 14};
  scheduler.add(sequence, 20);
  const auto plan = [&] {
    scheduler.admit();
    scheduler.plan(kChunk);
  };
  plan();
  scheduler.commit();
  sequence.tokens.push_back(kPendingToken);
  plan();
  sequence.tokens.back() = 15;
  scheduler.commit();
  scheduler.remove(sequence);

  Sequence later{.tokens = counting(0, 17), .next_logit = 16};
  scheduler.add(later, 20);
  plan();
  EXPECT_EQ(later.cached_tokens, 16);
}

}  // namespace
}  // namespace tokenmill
