#include <gtest/gtest.h>

#include <cmath>

#include "model/checkpoint/hf_config.h"
#include "model/smoothing.h"
#include "model/weights.h"
#include "support/observed_model.h"

namespace tokenmill {
namespace {

ModelConfig tiny_family(std::string_view family) {
  return config_from_json(JsonFields::parse(tiny_config(family), "config.json"));
}

MatrixId matrix_named(const Network& network, const std::string& end) {
  const std::vector<TensorSpec>& all = network.inventory.matrices;
  const auto is_it = [&](const TensorSpec& spec) { return spec.name.ends_with(end + ".weight"); };
  return static_cast<MatrixId>(std::ranges::find_if(all, is_it) - all.begin());
}

TEST(Smoothing, EachMatrixKnowsWhatMakesItsInputs) {
  const auto source_of = [](std::string_view family, const std::string& matrix) {
    const ModelConfig config = tiny_family(family);
    const Network network(config, whole_shard(config));
    const TensorSpec& spec = network.inventory[matrix_named(network, matrix)];
    std::string names = spec.input_norm ? network.inventory[*spec.input_norm].name : "";
    for (const MatrixId id : spec.input_matrices) names += network.inventory[id].name + " ";
    return names;
  };
  EXPECT_EQ(source_of("llama", "1.self_attn.v_proj"), "model.layers.1.input_layernorm.weight");
  EXPECT_EQ(source_of("llama", "o_proj"), "");
  EXPECT_EQ(source_of("llama", "lm_head"), "model.norm.weight");
  EXPECT_EQ(source_of("gemma3_text", "up_proj"), "model.layers.0.pre_feedforward_layernorm.weight");
  EXPECT_EQ(source_of("qwen3_5_text", "out_proj"), "");
  EXPECT_EQ(source_of("gpt2", "down_proj"), "model.layers.0.mlp.up_proj.weight ");
  EXPECT_EQ(source_of("qwen3_moe", "experts.2.down_proj"),
            "model.layers.0.mlp.experts.2.up_proj.weight "
            "model.layers.0.mlp.experts.2.gate_proj.weight ");
}

TEST(Smoothing, LargeInputsShrinkAndThoseOfLargeColumnsGrowByTheRootOfTheirExcess) {
  const ModelConfig config = tiny_family("llama");
  const Network network(config, whole_shard(config));
  std::vector<float> weights(192 * 128, 1);
  std::fill_n(&weights[5 * 128], 128, -3);
  const Tensor tensor{"", DType::f32, 192, 128, std::as_bytes(std::span(weights))};
  std::vector<MatrixSource> matrices(network.inventory.matrices.size(), {tensor, DType::f32});
  std::vector<float> down_weights(128 * 192, 1);
  for (int row = 0; row < 128; ++row) {
    down_weights[row * 192 + 7] = 4;
    down_weights[row * 192 + 8] = 0;
  }
  const MatrixId down_id = matrix_named(network, "down_proj");
  matrices[static_cast<int>(down_id)].tensor = {"", DType::f32, 128, 192,
                                                std::as_bytes(std::span(down_weights))};
  std::vector<float> norm(128, 2);
  norm[0] = -8;
  norm[1] = 0;
  norm[2] = 1e30F;
  std::vector<std::vector<float>> vectors(network.inventory.vectors.size(), norm);
  const Smoothing smoothing{network.inventory, matrices, vectors};
  ThreadPool pool(2);

  std::vector<float> expected(128, 1);
  expected[0] = 0.5;
  expected[2] = 1.0 / 64;
  EXPECT_EQ(smoothing.factors(matrix_named(network, "q_proj"), pool), expected);

  for (std::vector<float>& each : vectors) each[2] = 2;
  expected.assign(192, 1);
  expected[5] = 1.0F / 3;
  expected[7] = 2;
  expected[8] = std::sqrt(0.5F);
  const std::vector<float> down = smoothing.factors(down_id, pool);
  for (int i = 0; i < 192; ++i) EXPECT_FLOAT_EQ(down[i], expected[i]);
}

TEST(LoadedType, OnlyWholeBlocksAreRotatedAndNeverOnAGpu) {
  const ModelConfig config = tiny_family("llama");
  const auto type_of = [&](int width, Device device) {
    const TensorSpec spec{"", 16, width, TensorSpec::Kind::projection};
    return loaded_type(spec, DType::bf16, rounding_for(Quantization::int4, config, device));
  };
  EXPECT_EQ(type_of(128, Device::cpu), DType::rotated_int4);
  EXPECT_EQ(type_of(96, Device::cpu), DType::q4_0);
  EXPECT_EQ(type_of(100, Device::cpu), DType::bf16);
  EXPECT_EQ(type_of(128, Device::cuda), DType::q4_0);
}

TEST(AutomaticKvType, IsInt8OnlyForWeightsOfUnderEightBitsAndKeysWithoutABias) {
  ModelConfig config = tiny_family("llama");
  const auto type_of = [&](DType stored, Quantization asked, Device device = Device::cpu) {
    config.weight_type = stored;
    return kv_type_for(KvType::automatic, config, asked, device);
  };
  EXPECT_EQ(type_of(DType::bf16, Quantization::int4), KvType::int8);
  EXPECT_EQ(type_of(DType::q4_k, Quantization::none), KvType::int8);
  EXPECT_EQ(kv_type_for(KvType::f16, config, Quantization::int4), KvType::f16);
  EXPECT_EQ(type_of(DType::bf16, Quantization::none), KvType::f16);
  EXPECT_EQ(type_of(DType::bf16, Quantization::int8), KvType::f16);
  EXPECT_EQ(type_of(DType::q8_0, Quantization::int4), KvType::f16);
  EXPECT_EQ(type_of(DType::q4_k, Quantization::none, Device::cuda), KvType::f16);
  config.qkv_bias = true;
  EXPECT_EQ(type_of(DType::q4_k, Quantization::none), KvType::f16);
  config = tiny_family("qwen3_moe");
  EXPECT_EQ(type_of(DType::bf16, Quantization::none), KvType::f32);
  EXPECT_EQ(type_of(DType::bf16, Quantization::int8), KvType::f16);
  EXPECT_EQ(type_of(DType::bf16, Quantization::none, Device::cuda), KvType::f16);
  config = tiny_family("deepseek_v3");
  EXPECT_EQ(type_of(DType::q4_k, Quantization::none), KvType::f16);
  EXPECT_THROW(kv_type_for(KvType::int8, config, Quantization::none), UsageError);
}

}  // namespace
}  // namespace tokenmill
