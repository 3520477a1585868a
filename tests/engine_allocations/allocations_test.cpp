#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <thread>

#include "base/cache_needs.h"
#include "engine/engine.h"
#include "support/generations.h"
#include "support/observed_model.h"

namespace {

std::atomic<int> allocations = 0;

void* counted(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  ++allocations;
  return memory;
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
  std::free(memory);
}
void operator delete(void* memory, size_t) noexcept {
  std::free(memory);
}
void operator delete(void* memory, std::align_val_t) noexcept {
  std::free(memory);
}
void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  std::free(memory);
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

TEST_P(Allocations, NoneFromTheFirstStepToTheLast) {
  for (const ModelOptions& options : std::vector<ModelOptions>{
           {},
           {.quantization = Quantization::int8},
           {.backend = {.kv_type = KvType::int8}, .quantization = Quantization::int4}}) {
    ThreadPool pool(2);
    ObservedModel model(GetParam(), options, pool);
    // One run leaves the drafts to the controller; the others force them, with a draft model.
    const bool forced = options.quantization != Quantization::none;
    ObservedModel draft(GetParam(), options, pool);
    std::atomic<int> before = -1;
    std::atomic<bool> submitted = false;
    model.on_step = [&](const Batch&) {
      submitted.wait(false);
      if (before < 0) before = allocations.load();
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
    const auto generations = engine.submit_all(varied_requests(), [] {});
    submitted = true;
    submitted.notify_one();
    // Reading a Generation would allocate.
    for (EngineStats now = engine.stats(); now.running + now.waiting > 0; now = engine.stats()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
    const int after = allocations;

    EXPECT_GT(before, 0);
    EXPECT_EQ(after, before);
    EXPECT_GT(tight ? engine.stats().preemptions : engine.stats().prefix_cache_hits, 0);
    EXPECT_TRUE(!forced || engine.stats().drafts.accepted_tokens > 0);
    for (const auto& generation : generations) {
      EXPECT_EQ(collect(*generation).finish, FinishReason::length);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Families, Allocations,
                         testing::Values("qwen3", "mistral", "gemma3_text", "qwen3_moe",
                                         "qwen3_5_text", "gpt2"),
                         [](const auto& family) { return std::string(family.param); });

}  // namespace
}  // namespace tokenmill
