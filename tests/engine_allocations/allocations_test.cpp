#include <gtest/gtest.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <future>
#include <new>
#include <thread>
#include <tuple>

#include "base/cache_needs.h"
#include "engine/engine.h"
#include "support/fake_model.h"
#include "support/generations.h"
#include "support/tiny_heads.h"
#include "support/word_tokenizer.h"
#include "text/grammar/grammar.h"

namespace {

std::atomic<int> allocations = 0;
std::atomic<int64_t> held_bytes = 0;

void* counted(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  ++allocations;
  held_bytes += static_cast<int64_t>(malloc_usable_size(memory));
  return memory;
}

void release(void* memory) {
  held_bytes -= static_cast<int64_t>(malloc_usable_size(memory));
  std::free(memory);
}

}  // namespace

// The array and nothrow forms call these.
void* operator new(size_t size) {
  return counted(std::malloc(size));
}
void* operator new(size_t size, std::align_val_t alignment) {
  const auto unit = static_cast<size_t>(alignment);
  return counted(std::aligned_alloc(unit, (size + unit - 1) / unit * unit));
}
void operator delete(void* memory) noexcept {
  release(memory);
}
void operator delete(void* memory, size_t) noexcept {
  release(memory);
}
void operator delete(void* memory, std::align_val_t) noexcept {
  release(memory);
}
void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  release(memory);
}

namespace tokenmill {
namespace {

/// Between them they use every sampling feature, share prefixes, and outgrow the pool.
std::vector<Request> varied_requests() {
  std::vector<Request> requests;
  for (int i = 0; i < 6; ++i) {
    // Four start within every window, and two share enough for a checkpoint.
    Request& request = requests.emplace_back(i < 4 ? test_request(i, 10, 300, kTinyVocabSize)
                                                   : test_request(4, 90 + i, 60, kTinyVocabSize));
    request.tenant = i % 2;
    request.cache_salt = "salt";
  }
  requests[1].sampling = {.top_k = 50, .top_p = 0.5, .min_p = 0.01F, .max_tokens = 300};
  requests[2].sampling.repetition_penalty = 1.2F;
  requests[2].sampling.logit_bias = {{3, 1}};
  requests[3].sampling.logprobs = requests[3].sampling.prompt_logprobs = 5;
  requests[2].sampling.max_tokens = requests[3].sampling.max_tokens = 80;
  requests[0].sampling.max_tokens.reset();
  return requests;
}

class Allocations : public testing::TestWithParam<const char*> {};

TEST_P(Allocations, NoneWhileTheSameRequestsRun) {
  for (const ModelOptions& options : std::vector<ModelOptions>{
           {},
           {.quantization = Quantization::int8},
           {.backend = {.kv_type = KvType::int8}, .quantization = Quantization::int4}}) {
    ThreadPool pool(2);
    ObservedModel model(GetParam(), options, pool);
    // One run leaves the drafts to the controller; the others force them, with a draft model.
    const bool forced = options.quantization != Quantization::none;
    ObservedModel draft(GetParam(), options, pool);
    const Engine* observed = nullptr;
    int before = 0;
    std::tuple<int, int, uint64_t> requests_before;
    bool changed_before = false;
    int steady_steps = 0;
    int steady_allocations = 0;
    std::atomic<bool> submitted = false;
    model.on_step = [&](const Batch& batch) {
      submitted.wait(false);
      const EngineStats now = observed->stats();
      const std::tuple requests(now.running, now.waiting, now.preemptions);
      const int made = allocations - before;
      before += made;
      // A prompt's scores are set aside with its first row.
      const bool begins = std::ranges::count(batch.positions, 0) > 0;
      const bool changed = std::exchange(requests_before, requests) != requests;
      // A preempted request gives up its memory once that step has ended.
      if (std::exchange(changed_before, changed) || changed || begins) return;
      ++steady_steps;
      steady_allocations += made;
    };
    // In a tight pool two requests can start but not end, and little stays cached.
    const bool tight = options.quantization != Quantization::int8;
    const CacheLayout layout = model.cache_layout();
    const size_t blocks = (tight ? 1 : 6) * blocks_needed(layout, 320, 100) + layout.state_blocks;
    Engine engine(model, pool,
                  {.max_model_len = 320,
                   .kv_cache_bytes = (forced ? 2 : 1) * blocks * model.kv_block_bytes(),
                   .max_num_batched_tokens = 100,
                   .speculation = {.max_draft_tokens = 4, .always_draft = forced}},
                  {}, forced ? &draft : nullptr);
    observed = &engine;
    const auto generations = engine.submit_all(varied_requests(), [] {});
    submitted = true;
    submitted.notify_one();
    // Reading a Generation would allocate.
    for (EngineStats now = engine.stats(); now.running + now.waiting > 0; now = engine.stats()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }

    EXPECT_GT(steady_steps, engine.stats().steps / 2);
    EXPECT_EQ(steady_allocations, 0);
    EXPECT_GT(tight ? engine.stats().preemptions : engine.stats().prefix_cache_hits, 0);
    EXPECT_TRUE(!forced || engine.stats().drafts.accepted_tokens > 0);
    for (const auto& generation : generations) {
      EXPECT_EQ(collect(*generation).finish, FinishReason::length);
    }
  }
}

TEST(HeadAllocations, DoNotGrowWithTheOutput) {
  for (const char* type : {"eagle3", "dflash"}) {
    ThreadPool pool(2);
    const TinyDrafted tiny("llama", type, pool);
    Engine engine(
        *tiny.model, pool,
        {.max_model_len = 320, .speculation = {.max_draft_tokens = 4, .always_draft = true}}, {},
        tiny.head.get());
    const auto made_for = [&](int output) {
      const int before = allocations;
      const auto generation = engine.submit(test_request(output, 20, output, kTinyVocabSize));
      for (EngineStats now = engine.stats(); now.running + now.waiting > 0; now = engine.stats()) {
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
      return allocations - before;
    };
    const int for_few = made_for(10);
    EXPECT_LE(made_for(250), for_few) << type;
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Allocations,
                         testing::Values("qwen3", "mistral", "gemma3_text", "qwen3_moe",
                                         "qwen3_5_text", "gpt2"),
                         [](const auto& family) { return std::string(family.param); });

TEST(Memory, FollowsWhatRunsAndIsFreedOnCancel) {
  constexpr int kChoices = 256;
  constexpr int kPrompt = 2000;
  constexpr int kContext = 32'000;
  const WordTokenizer tokenizer;
  GrammarCache grammars(tokenizer, tokenizer.size());
  ThreadPool pool(1);
  FakeModel model(tokenizer.size(), kContext);
  FakeModel draft(tokenizer.size(), kContext);
  std::promise<void> paused;
  std::promise<void> resume;
  int steps = 0;
  model.on_step = [&](const Batch&) {
    if (++steps != 2) return;
    paused.set_value();
    resume.get_future().wait();
  };
  Engine engine(model, pool, {.kv_cache_bytes = 5000 * FakeModel::kBlockBytes, .max_num_seqs = 1},
                {WordTokenizer::kEnd}, &draft);
  Request request = test_request(0, kPrompt, kContext - kPrompt);
  request.sampling.logprobs = request.sampling.prompt_logprobs = kMaxLogprobs;
  request.cache_salt = std::string(kMaxCacheSaltBytes, 's');
  request.grammar = grammars.get({Constraint::Kind::regex, "a+"});

  const int64_t idle = held_bytes;
  auto generations = engine.submit_all(std::vector(kChoices, request), [] {});
  paused.get_future().wait();
  constexpr int kRunningBytes = 1 << 20;
  EXPECT_LT(held_bytes - idle, kRunningBytes + kChoices * (4 * kPrompt + 3072));

  generations.clear();
  resume.set_value();
  // Its end comes after the others have been destroyed.
  collect(*engine.submit(test_request(1, 1, 2)));
  EXPECT_LT(held_bytes - idle, 64 << 10);
}

}  // namespace
}  // namespace tokenmill
