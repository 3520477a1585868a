#include "backend/op_suite.h"
#include "cuda/checks/tiny_model.h"
#include "support/expect_error.h"

namespace tokenmill {
namespace {

/// A long chunk, decodes, which recur and so are replayed, and a draft's worth.
const std::vector<int> kSteps = {33, 1, 1, 1, 1, 5, 1};

std::vector<ModelConfig> tiny_models() {
  return {tiny_llama(), tiny_with_windows(), tiny_with_positions(), tiny_with_experts(),
          tiny_with_delta_rule()};
}

double error_of(const ModelConfig& config, const ModelOptions& options,
                const std::vector<int>& steps = kSteps) {
  const bool is_fp8 = options.quantization == Quantization::fp8;
  const ModelOptions reference{
      .backend = {.device = Device::reference},
      .quantization =
          is_fp8 ? Quantization::none : rounding_for(options.quantization, config, Device::cuda)};
  const double error = relative_error(SoloRun(config, options).logits(steps),
                                      SoloRun(config, reference).logits(steps));
  const testing::TestInfo& test = *testing::UnitTest::GetInstance()->current_test_info();
  testing::Test::RecordProperty("error" + std::to_string(test.result()->test_property_count()),
                                std::to_string(error));
  return error;
}

TEST(CudaModel, EveryKindOfLayerMatchesTheReference) {
  int index = 0;
  for (const ModelConfig& config : tiny_models()) {
    EXPECT_LT(error_of(config, on_gpu()), kModelError) << index++;
  }
}

TEST(CudaModel, RoundedWeightsMatchTheReferenceWithTheSameWeights) {
  for (const Quantization type : {Quantization::int8, Quantization::int4}) {
    EXPECT_LT(error_of(tiny_llama(), on_gpu(type)), kModelError);
  }
}

TEST(CudaModel, EightBitKeysAndValuesStayClose) {
  ModelOptions options = on_gpu();
  options.backend.kv_type = KvType::int8;
  EXPECT_LT(error_of(tiny_llama(), options), 2e-2);
}

TEST(CudaModel, Fp8StaysCloseToUnroundedWeights) {
  EXPECT_LT(error_of(tiny_llama(), on_gpu(Quantization::fp8)), kFp8ModelError);
}

// Real widths take the largest blocks and tiles. Slow on the emulator.
TEST(CudaFullWidth, ALayerOfLlama8bMatchesTheReference) {
  ModelConfig config = llama_8b();
  config.layers = 1;
  config.vocab_size = 1000;
  const std::vector<int> steps = {2, 1};
  EXPECT_LT(error_of(config, on_gpu(), steps), kModelError);
  EXPECT_LT(error_of(config, on_gpu(Quantization::int4), steps), kModelError);
  EXPECT_LT(error_of(config, on_gpu(Quantization::fp8), steps), kFp8ModelError);
}

TEST(CudaModel, TheSizeOfStepsChangesNoBit) {
  for (const ModelConfig& config : tiny_models()) {
    SoloRun run(config, on_gpu());
    EXPECT_TRUE(same_bits(run.logits(kSteps), run.logits({43})));
  }
}

TEST(CudaModel, GraphsChangeNoBit) {
  for (const ModelConfig& config : tiny_models()) {
    EXPECT_TRUE(
        same_bits(SoloRun(config, on_gpu()).logits(kSteps),
                  SoloRun(config, on_gpu(Quantization::none, {.graphs = false})).logits(kSteps)));
  }
}

TEST(CudaModel, WhatItLacksIsRefusedAtLoad) {
  ModelConfig wide = tiny_llama();
  wide.head_dim = 1024;
  EXPECT_ERROR(SoloRun(wide, on_gpu()), "no attention for heads wider than 512");
  ModelConfig busy = tiny_with_experts();
  busy.experts = {64, 40, 32};
  EXPECT_ERROR(SoloRun(busy, on_gpu()), "no routing to more than 32 experts");
  ModelConfig deep = tiny_with_delta_rule();
  deep.recurrent.key_dim = 1024;
  EXPECT_ERROR(SoloRun(deep, on_gpu()), "no recurrent state for keys wider than 512");
}

TEST(CudaModel, LowBitTypesAreRefusedByName) {
  const Subject& gpu = subjects()[0];
  for (const DType type :
       {DType::iq1_s, DType::iq1_m, DType::iq2_xxs, DType::iq2_xs, DType::iq2_s, DType::iq3_xxs,
        DType::iq3_s, DType::tq1_0, DType::tq2_0, DType::q1_0, DType::q2_0}) {
    const TestMatrix matrix(type, 16, 256, 1);
    EXPECT_ERROR(TestBackend(&gpu).ops->load_matrices(std::array{matrix.source()}, {}),
                 fmt::format("has no {} weights", info(type).name));
  }
}

}  // namespace
}  // namespace tokenmill
