#include <filesystem>

#include "backend/op_suite.h"
#include "cuda/checks/tiny_model.h"
#include "cuda/machine_fixture.h"
#include "engine/engine.h"
#include "support/expect_error.h"

// What only an emulated GPU can show, and what needs files.
namespace tokenmill {
namespace {

TEST_F(CudaMachine, AMissingOrUnfitGpuIsNamed) {
  EXPECT_ERROR(SoloRun(tiny_llama(), on_gpu(Quantization::none, {.index = 8})), "GPU number 8");
  gpu.capability = 75;
  EXPECT_ERROR(SoloRun(tiny_llama(), on_gpu()), "sm_75");
  for (const int later : {100, 120, 130}) {
    gpu.capability = later;
    EXPECT_NO_THROW(SoloRun(tiny_llama(), on_gpu()));
  }
  gpu.has_driver = false;
  EXPECT_ERROR(SoloRun(tiny_llama(), on_gpu()), "needs an NVIDIA GPU and a driver");
}

TEST_F(CudaMachine, OnlySm90UsesCutlassAndEveryGpuIsExact) {
  for (const Quantization type : {Quantization::none, Quantization::fp8}) {
    const auto logits = [&](int capability, const std::vector<int>& steps) {
      gpu = {.capability = capability};
      return SoloRun(tiny_llama(), on_gpu(type)).logits(steps);
    };
    const std::vector<float> own = logits(89, {36});
    EXPECT_EQ(gpu.gemms, 0U);
    EXPECT_TRUE(same_bits(logits(120, {35, 1}), own));
    EXPECT_EQ(gpu.gemms, 0U);
    const std::vector<float> cutlass = logits(90, {36});
    EXPECT_GT(gpu.gemms, 0U);
    EXPECT_TRUE(same_bits(logits(90, {35, 1}), cutlass));
    EXPECT_LT(relative_error(cutlass, own),
              type == Quantization::fp8 ? kFp8ModelError : kModelError);
  }
}

TEST_F(CudaMachine, NeighbouringMatricesAreMultipliedAsOne) {
  SoloRun run(tiny_llama(), on_gpu(Quantization::fp8));
  const size_t before = gpu.gemms;
  run.logits({4});
  // Four products a layer, and the head's.
  EXPECT_EQ(gpu.gemms - before, 9U);
}

TEST_F(CudaMachine, QuantizedCheckpointsMatchTheReference) {
  int checked = 0;
  for (const auto& folder : std::filesystem::directory_iterator(TOKENMILL_CHECKPOINTS)) {
    if (!exists(folder.path() / "model.safetensors")) continue;
    const auto logits = [&](const ModelOptions& options) {
      return SoloRun(open_checkpoint(folder.path()), options).logits({9, 1});
    };
    const std::vector<float> expected = logits({.backend = {.device = Device::reference}});
    gpu.capability = 80;
    EXPECT_LT(relative_error(logits(on_gpu()), expected), kModelError) << folder;
    gpu.capability = 90;
    EXPECT_LT(relative_error(logits(on_gpu()), expected), kFp8ModelError) << folder;
    ++checked;
  }
  EXPECT_GT(checked, 10);
}

TEST_F(CudaMachine, ADecodeStepIsOneGraphAndSendsBackNoLogits) {
  const std::unique_ptr<Model> model = random_model(tiny_llama(), on_gpu(), pool);
  Engine engine(*model, pool, plain, {});
  const auto answer = [&](int sequences) {
    for (const auto& each : engine.submit_all(std::vector(sequences, test_request(1, 1, 10)))) {
      EXPECT_EQ(collect(*each).tokens.size(), 10U);
    }
  };
  answer(3);
  const emulator::Machine before = gpu;
  const uint64_t steps_before = engine.stats().steps;
  answer(5);
  const uint64_t steps = engine.stats().steps - steps_before;
  EXPECT_EQ(steps, 10U);
  EXPECT_EQ(gpu.graph_launches - before.graph_launches, steps);
  // One sets the number of rows, and the others draw.
  EXPECT_LE(gpu.kernel_launches - before.kernel_launches, 3 * steps);
  EXPECT_EQ(gpu.gemms, before.gemms);
  EXPECT_EQ(gpu.bytes_copied_to_host, 0U);
  EXPECT_EQ(gpu.allocations, before.allocations);
}

TEST_F(CudaMachine, EveryFailingCallIsAnErrorAndLeaksNothing) {
  ModelConfig config = tiny_llama();
  config.layers = 1;
  const auto run = [&] { SoloRun(config, on_gpu()).logits({1, 1, 1}); };
  run();  // Only the first load checks the fast paths.
  gpu = {};
  run();
  for (size_t call = 0, calls = gpu.calls; call < calls; ++call) {
    gpu = {.failing_call = call};
    EXPECT_THROW(run(), Error) << call;
    ASSERT_EQ(gpu.allocations, 0U) << call;
  }
}

TEST_F(CudaMachine, AStepThatCannotStartFailsOnlyItsOwnRequests) {
  const std::unique_ptr<Model> model = random_model(tiny_llama(), on_gpu(), pool);
  Engine engine(*model, pool, plain, {});
  gpu.failing_call = gpu.calls + 100;
  const GenerationUpdate failed = collect(*engine.submit(test_request(1, 5, 50)));
  EXPECT_EQ(failed.finish, FinishReason::error);
  EXPECT_EQ(engine.stats().kv_blocks_in_use, 0);
  EXPECT_EQ(collect(*engine.submit(test_request(1, 5, 5))).finish, FinishReason::length);
}

TEST_F(CudaMachine, AfterAKernelFailsNothingIsServedFromTheCache) {
  const std::unique_ptr<Model> model = random_model(tiny_llama(), on_gpu(), pool);
  Engine engine(*model, pool, plain, {});
  gpu.failing_wait = gpu.waits + 8;
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(collect(*engine.submit(test_request(1, 20, 20))).error,
                testing::HasSubstr("running kernels"));
    EXPECT_EQ(engine.stats().kv_blocks_in_use, 0);
  }
}

TEST_F(CudaMachine, ThePoolTakesWhatUtilizationLeaves) {
  gpu.memory_bytes = size_t{1} << 30;
  const std::unique_ptr<Model> model =
      random_model(tiny_llama(), on_gpu(Quantization::none, {.memory_utilization = 0.25}), pool);
  // As the runtime sets it for a GPU.
  const Engine engine(*model, pool, {.memory_share = 2, .max_num_batched_tokens = 256}, {});
  size_t unused = 0;
  size_t total = 0;
  cudaMemGetInfo(&unused, &total);
  EXPECT_GE(unused, total / 4 * 3);
  EXPECT_GT(engine.stats().kv_blocks * model->kv_block_bytes(), size_t{60} << 20);
  gpu.memory_bytes = 1 << 10;
  EXPECT_ERROR(random_model(tiny_llama(), on_gpu(), pool), "MiB");
}

}  // namespace
}  // namespace tokenmill
