#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <random>

#include "scheduler/harness.h"

namespace tokenmill {
namespace {

int between(int least, int most) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(least, most + 1));
}

/// Often a part of an earlier sequence with an ending of its own, so that prefixes are shared.
TestRequest arbitrary_request(Harness& harness, int context) {
  TestRequest request;
  if (!harness.sequences().empty() && between(0, 3) > 0) {
    const int last = static_cast<int>(harness.sequences().size()) - 1;
    request.prompt = harness.sequences()[between(0, last)].tokens;
  }
  if (request.prompt.empty() || std::ssize(request.prompt) >= context || between(0, 1) == 0) {
    request.prompt.resize(between(1, context - 1), between(0, 1));
  }
  const int longest_output = between(0, 7) == 0 ? context : 40;
  request.output =
      between(1, std::min(longest_output, context - static_cast<int>(request.prompt.size())));
  request.priority = between(-1, 1);
  request.tenant = between(0, 2);
  request.salt = between(0, 4) == 0 ? "salt" : "";
  request.all_logits = between(0, 4) == 0;
  return request;
}

enum class LayoutKind { plain, windows, recurrent };

CacheLayout arbitrary_layout(LayoutKind kind) {
  if (kind == LayoutKind::plain) return {};
  const bool recurrent = kind == LayoutKind::recurrent;
  CacheLayout layout{.windows = std::vector<int>(between(recurrent ? 0 : 1, 3)),
                     .state_blocks = recurrent ? between(1, 6) : 0};
  for (int& window : layout.windows) window = between(0, 2) == 0 ? 0 : between(1, 50);
  return layout;
}

SchedulerOptions arbitrary_options(LayoutKind kind, int least_context) {
  const int context = between(least_context, kind == LayoutKind::plain ? 100 : 220);
  const int max_sequences = between(1, 8);
  SchedulerOptions options{.max_sequences = max_sequences,
                           .max_rows = between(max_sequences, 90),
                           .context = context,
                           .prefix_caching = between(0, 4) > 0,
                           .layout = arbitrary_layout(kind)};
  const auto least = static_cast<int>(blocks_needed(options.layout, context, options.max_rows));
  options.kv_blocks = least + (between(0, 3) == 0 ? 0 : between(0, 2 * least + 4));
  return options;
}

/// Every sequence that is not cancelled or failed must reach its end.
void run_arbitrary_events(Harness& harness, const SchedulerOptions& options) {
  if (between(0, 2) > 0) {
    harness.next_draft = [] { return TestDraft{between(0, 20), between(0, 12)}; };
  } else {
    harness.plans_ahead = between(0, 1) == 0;
  }
  for (int events = between(1, 120); events > 0; --events) {
    const int event = between(0, 39);
    auto& sequences = harness.sequences();
    if (event < 12 || sequences.empty()) {
      harness.add(arbitrary_request(harness, options.context));
    } else if (event < 14) {
      harness.cancel(sequences[between(0, static_cast<int>(sequences.size()) - 1)]);
    } else if (event == 14) {
      harness.fail_step(between(1, options.max_rows));
    } else {
      harness.step(between(1, options.max_rows));
    }
  }
  std::vector<const TestSequence*> unfinished;
  for (const TestSequence& sequence : harness.sequences()) {
    if (sequence.live) unfinished.push_back(&sequence);
  }
  harness.drain(between(1, options.max_rows));
  for (const TestSequence* sequence : unfinished) {
    RC_ASSERT(sequence->known() == sequence->length);
  }
}

class SchedulerProperty : public testing::TestWithParam<LayoutKind> {};

TEST_P(SchedulerProperty, EverySequenceEqualsItsSoloRunAndNoBlockLeaks) {
  int restored = 0;
  SchedulerStats seen;
  int accepted = 0;
  int rejected = 0;
  EXPECT_TRUE(rc::check([&] {
    const SchedulerOptions options = arbitrary_options(GetParam(), 2);
    const int context = options.context;
    Harness harness(options);
    run_arbitrary_events(harness, options);
    RC_ASSERT(harness.stats().kv_blocks_in_use == 0);
    RC_ASSERT(harness.stats().prefix_cache_hits <= harness.stats().prefix_cache_queries);
    seen.preemptions += harness.stats().preemptions;
    seen.prefix_cache_hits += harness.stats().prefix_cache_hits;
    accepted += harness.accepted_tokens;
    rejected += harness.rejected_tokens;
    restored += harness.restored_states;

    // The whole pool is still there for a sequence that needs it.
    const TestSequence& last = harness.add({.prompt = std::vector<TokenId>(context - 1, 7)});
    harness.drain(options.max_rows);
    RC_ASSERT(last.known() == context);
  }));
  EXPECT_GT(seen.preemptions, 0);
  EXPECT_GT(seen.prefix_cache_hits, 0);
  EXPECT_GT(accepted, 0);
  EXPECT_GT(rejected, 0);
  EXPECT_EQ(restored > 0, GetParam() == LayoutKind::recurrent);
}

TEST_P(SchedulerProperty, TheSameHoldsWithAnUnreliableStoreAndAcrossARestart) {
  uint64_t restored = 0;
  int failed_reads = 0;
  EXPECT_TRUE(rc::check([&] {
    SchedulerOptions options = arbitrary_options(GetParam(), 50);
    options.prefix_caching = true;
    StoredBytes stored;
    for (int start = 0; start < 2; ++start) {
      Harness harness(options, &stored);
      std::minstd_rand random(between(1, 1 << 30));
      harness.store().one_in = [&](int times) { return random() % times == 0; };
      run_arbitrary_events(harness, options);
      RC_ASSERT(harness.stats().kv_blocks_in_use == 0);
      restored += harness.stats().restored_tokens;
      failed_reads += harness.store().failed_reads;
    }
  }));
  EXPECT_GT(restored, 0);
  EXPECT_GT(failed_reads, 0);
}

INSTANTIATE_TEST_SUITE_P(Layouts, SchedulerProperty,
                         testing::Values(LayoutKind::plain, LayoutKind::windows,
                                         LayoutKind::recurrent));

}  // namespace
}  // namespace tokenmill
