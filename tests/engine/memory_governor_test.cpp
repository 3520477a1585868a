#include "engine/memory_governor.h"

#include <gmock/gmock.h>

#include <atomic>
#include <set>
#include <thread>

#include "engine/engine.h"
#include "support/fake_model.h"
#include "support/generations.h"

namespace tokenmill {
namespace {

using namespace std::chrono_literals;

/// A model on a machine whose memory it shares with others. A released block loses its contents.
class SharedMachineModel final : public FakeModel {
 public:
  static constexpr size_t kBlock = 1 << 20;
  static constexpr int kMachineBlocks = 1024;
  static constexpr int kMarginBlocks = kMachineBlocks / 16;

  explicit SharedMachineModel(CacheLayout layout = {}) : FakeModel(100, 1024, std::move(layout)) {}

  /// The blocks' worth of memory that others leave.
  std::atomic<int> room = kMachineBlocks;
  std::atomic<int> touched = 0;
  std::atomic<int> most_touched = 0;
  mutable std::atomic<int> readings = 0;

  size_t kv_block_bytes() const override { return kBlock; }
  size_t free_bytes() const override { return kMachineBlocks * kBlock; }

  std::optional<MemoryLevel> host_memory() const override {
    ++readings;
    return MemoryLevel{std::max(0, room - touched) * kBlock, kMachineBlocks * kBlock};
  }

  void forward(const Batch& batch) override {
    blocks_.insert(batch.blocks.begin(), batch.blocks.end());
    blocks_.erase(kNoBlock);
    touched = static_cast<int>(blocks_.size());
    most_touched = std::max(most_touched.load(), touched.load());
    FakeModel::forward(batch);
  }

  void release_blocks(std::span<const BlockRange> ranges) override {
    for (const BlockRange& range : ranges) {
      blocks_.erase(blocks_.lower_bound(range.first), blocks_.lower_bound(range.end));
    }
    FakeModel::release_blocks(ranges);
    touched = static_cast<int>(blocks_.size());
  }

 private:
  std::set<BlockId> blocks_;
};

class MemoryPressure : public testing::TestWithParam<CacheLayout> {
 protected:
  static constexpr int kMargin = SharedMachineModel::kMarginBlocks;

  void start(Model* draft = nullptr) {
    engine.emplace(model, pool, options, std::vector<TokenId>(), draft);
  }

  void expect_right(const Request& request, Generation& generation) const {
    const GenerationUpdate result = collect(generation);
    ASSERT_EQ(result.finish, FinishReason::length) << result.error;
    std::vector<TokenId> tokens = request.prompt;
    for (const TokenId token : token_ids(result)) {
      const std::vector<float> logits = model.expected_logits(tokens);
      ASSERT_EQ(token, std::ranges::max_element(logits) - logits.begin());
      tokens.push_back(token);
    }
  }

  void run(const Request& request) { expect_right(request, *engine->submit(request)); }

  template <typename Condition>
  static bool eventually(const Condition& holds) {
    for (int tries = 0; tries < 60'000 && !holds(); ++tries) std::this_thread::sleep_for(1ms);
    return holds();
  }

  void await_readings() const {
    const int enough = model.readings + 3;
    ASSERT_TRUE(eventually([&] { return model.readings >= enough; }));
  }

  SharedMachineModel model{GetParam()};
  SharedMachineModel draft_model{GetParam()};
  ThreadPool pool{1};
  EngineOptions options{.max_num_batched_tokens = 96,
                        .inter_token_budget_ms = 0,
                        .speculation = {.max_draft_tokens = 3, .always_draft = true},
                        .memory_times = {.busy_interval = 0ms, .idle_interval = 1ms}};
  std::optional<Engine> engine;
};

TEST_P(MemoryPressure, AnIdleEngineKeepsItsCacheUntilOthersNeedTheMemory) {
  start();
  for (int text = 0; text < 4; ++text) run(test_request(text, 300, 4));
  const int cached = model.touched;
  await_readings();
  EXPECT_EQ(model.touched, cached);

  model.room = kMargin + cached / 2;
  ASSERT_TRUE(eventually([&] { return model.touched <= cached / 2; }));
  await_readings();
  EXPECT_EQ(model.touched, cached / 2);
  // The latest conversation is what stays.
  run(test_request(3, 320, 4));
  EXPECT_GT(engine->stats().prefix_cache_hits, 250);
  run(test_request(0, 320, 4));

  model.room = 0;
  EXPECT_TRUE(eventually([&] { return model.touched == 0; }));
}

TEST_P(MemoryPressure, AfterALongIdleTimeBothModelsGiveAllBack) {
  options.memory_times.idle_release = 20ms;
  start(&draft_model);
  for (int round = 0; round < 2; ++round) {
    run(test_request(0, 300, 8));
    EXPECT_TRUE(eventually([&] { return model.touched == 0 && draft_model.touched == 0; }));
  }
  EXPECT_GT(draft_model.most_touched, 0);
}

TEST_P(MemoryPressure, RequestsQueueOrArePreemptedWithinWhatIsLeft) {
  constexpr int kAllowed = 40;
  model.room = kMargin / 2 + kAllowed;
  start();
  std::vector<Request> requests(12);
  for (int text = 0; text < 12; ++text) requests[text] = test_request(text, 40, 200);
  const auto generations = engine->submit_all(requests);
  for (size_t i = 0; i < requests.size(); ++i) expect_right(requests[i], *generations[i]);
  EXPECT_LE(model.most_touched, kAllowed);
  EXPECT_GT(engine->stats().preemptions, 0);
}

TEST_P(MemoryPressure, NoAnswerChangesAsMemoryComesAndGoes) {
  model.on_step = [&, step = uint64_t{0}](const Batch&) mutable {
    model.room = kMargin / 4 + 40 + static_cast<int>(hash_step(1, ++step / 8) % 150);
  };
  start(&draft_model);
  std::vector<Request> requests(16);
  for (int i = 0; i < 16; ++i) requests[i] = test_request(i % 5, 30 + 5 * i, 40);
  const auto generations = engine->submit_all(requests);
  for (size_t i = 0; i < requests.size(); ++i) expect_right(requests[i], *generations[i]);
}

TEST_P(MemoryPressure, ALoneRequestWaitsForMemory) {
  model.room = kMargin / 4;
  options.memory_times.busy_interval = 1ms;
  start();
  const Request request = test_request(0, 300, 4);
  const auto generation = engine->submit(request);
  await_readings();
  EXPECT_EQ(model.most_touched, 0);
  model.room = SharedMachineModel::kMachineBlocks;
  expect_right(request, *generation);
}

TEST_P(MemoryPressure, ARequestThatFindsNoMemoryFailsAndTheNextRuns) {
  constexpr int kAllowed = 12;
  model.room = kMargin / 4 + kAllowed;
  options.memory_times.patience = 1ms;
  start();
  const auto large = engine->submit(test_request(0, 900, 4));
  run(test_request(1, 20, 4));
  EXPECT_THAT(collect(*large).error, testing::HasSubstr("too little free memory"));
  EXPECT_LE(model.most_touched, kAllowed);
}

TEST_P(MemoryPressure, ACancelledRequestStopsWaiting) {
  model.room = 0;
  options.memory_times = {.busy_interval = 1ms, .patience = 1h};
  start();
  auto generation = engine->submit(test_request(0, 300, 4));
  await_readings();
  generation.reset();
  EXPECT_TRUE(eventually([&] { return engine->stats().running == 0; }));
  generation = engine->submit(test_request(0, 300, 4));
  await_readings();
  engine.reset();
}

TEST_P(MemoryPressure, APoolOfAGivenSizeIsLeftAlone) {
  model.room = 0;
  options.kv_cache_bytes = 200 * SharedMachineModel::kBlock;
  start();
  run(test_request(0, 300, 4));
  EXPECT_EQ(model.readings, 0);
}

INSTANTIATE_TEST_SUITE_P(Layouts, MemoryPressure,
                         testing::Values(CacheLayout{}, CacheLayout{.windows = {0, 40}},
                                         CacheLayout{.state_blocks = 3}));

}  // namespace
}  // namespace tokenmill
