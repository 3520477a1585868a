#include "formats/generation_config.h"
#include "model/checkpoint/checkpoint.h"
#include "model/checkpoint/hf_config.h"
#include "support/expect_error.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {
namespace {

/// A small Llama; `changes` replace its keys, since the last of repeated keys counts.
std::string config_text(const std::string& changes = R"("x": 0)") {
  return R"({"model_type": "llama", "vocab_size": 10, "hidden_size": 32, "intermediate_size": 64,
             "num_hidden_layers": 2, "num_attention_heads": 2, "rope_theta": 500000,
             "num_key_value_heads": null, "max_position_embeddings": 32768, )" +
         changes + "}";
}

ModelConfig config_with(const std::string& changes) {
  return config_from_json(JsonFields::parse(config_text(changes), "config.json"));
}

TEST(Config, FamiliesHaveTheirOwnDefaults) {
  const ModelConfig llama = config_with(R"("attention_bias": true, "head_dim": null)");
  EXPECT_EQ(llama.kv_heads, 2);
  EXPECT_EQ(llama.head_dim, 16);
  EXPECT_TRUE(llama.qkv_bias && llama.output_bias && !llama.qk_norm && !llama.tied_embeddings);
  const ModelConfig qwen2 = config_with(R"("model_type": "qwen2", "sliding_window": 4096)");
  EXPECT_TRUE(qwen2.qkv_bias && !qwen2.output_bias && !qwen2.qk_norm);
  const ModelConfig qwen3 = config_with(R"("model_type": "qwen3")");
  EXPECT_EQ(qwen3.head_dim, 128);
  EXPECT_TRUE(qwen3.qk_norm && !qwen3.qkv_bias);
}

std::vector<int> windows_with(const std::string& changes) {
  const ModelConfig config = config_with(R"("num_hidden_layers": 3, )" + changes);
  return {config.layer(0).window, config.layer(1).window, config.layer(2).window};
}

TEST(Config, WindowsFollowEachFamilysRule) {
  using testing::ElementsAre;
  EXPECT_THAT(windows_with(R"("model_type": "mistral")"), ElementsAre(4096, 4096, 4096));
  EXPECT_THAT(windows_with(R"("model_type": "mistral", "sliding_window": null)"),
              ElementsAre(0, 0, 0));
  EXPECT_THAT(windows_with(R"("model_type": "gemma2")"), ElementsAre(4096, 0, 4096));
  EXPECT_THAT(windows_with(R"("model_type": "gemma3_text", "sliding_window_pattern": 3)"),
              ElementsAre(4096, 4096, 0));
  EXPECT_THAT(windows_with(R"("model_type": "qwen2", "max_window_layers": 1)"),
              ElementsAre(0, 0, 0));
  EXPECT_THAT(
      windows_with(R"("model_type": "qwen2", "max_window_layers": 1, "use_sliding_window": true)"),
      ElementsAre(0, 4096, 4096));
  EXPECT_TRUE(config_with(R"("model_type": "phi3", "sliding_window": 32768)").layer_specs.empty());
}

// Published files of Gemma 3 give little more than this.
TEST(Config, Gemma3TakesMostSettingsFromItsDefaults) {
  const ModelConfig config = config_with(R"("model_type": "gemma3", "text_config": {
      "hidden_size": 2560, "num_hidden_layers": 34, "sliding_window": 1024,
      "rope_scaling": {"rope_type": "linear", "factor": 8}})");
  EXPECT_EQ(config.vocab_size, 262208);
  EXPECT_EQ(config.heads * config.head_dim, 2048);
  EXPECT_EQ(config.max_positions, 131072);
  EXPECT_FLOAT_EQ(config.rope_frequencies[64], 1e-3F / 8);
  EXPECT_FLOAT_EQ(config.local_rope_frequencies[64], 1e-2F);
  EXPECT_EQ(config.layer(4).rope, LayerSpec::Rope::local);
  EXPECT_EQ(config.layer(5).rope, LayerSpec::Rope::main);
  EXPECT_TRUE(config.tied_embeddings);
}

TEST(Config, Ministral3EndsWhereItsQueriesWouldBeScaled) {
  EXPECT_EQ(config_with(R"("model_type": "ministral3")").max_positions, 16384);
}

TEST(Config, ReadsEverySpelling) {
  EXPECT_EQ(config_with(R"("torch_dtype": "float16")").weight_type, DType::f16);
  EXPECT_EQ(config_with(R"("dtype": "float32")").weight_type, DType::f32);
  EXPECT_EQ(config_with(R"("vocab_size": 8192.0)").vocab_size, 8192);
  const TempDir folder;
  write_file(folder / "config.json", R"({"limit": [0, Infinity], "tie_word_embeddings": true,
                                         "text_config": )" +
                                         config_text() + "}");
  EXPECT_EQ(read_model_config(folder.path()).hidden_size, 32);
  EXPECT_TRUE(read_model_config(folder / "config.json").tied_embeddings);
}

// The expected values are LlamaRotaryEmbedding's inv_freq and attention_scaling in transformers.
TEST(Config, RopeEqualsTransformers) {
  struct Case {
    std::string settings;
    std::vector<float> slow_pairs;
    float magnitude = 1;
    int max_positions = 32768;
  };
  const std::vector<Case> cases = {
      {R"({"rope_type": "default"})",
       {0.007292665F, 0.0014142134F, 0.0002742482F, 5.3182957e-05F, 1.0313385e-05F}},
      {R"({"type": "linear", "factor": 4})",
       {0.0018231663F, 0.00035355336F, 6.856205e-05F, 1.3295739e-05F, 2.5783463e-06F},
       1,
       131072},
      {R"({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
           "original_max_position_embeddings": 8192})",
       {0.007292665F, 0.000524846F, 3.4281024e-05F, 6.6478697e-06F, 1.2891732e-06F}},
      {R"({"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 32768})",
       {0.007292665F, 0.0010606601F, 0.0001371241F, 1.3295739e-05F, 2.5783463e-06F},
       1.1386294F,
       131072},
      {R"({"rope_type": "yarn", "factor": 40, "original_max_position_embeddings": 4096,
           "mscale": 1, "mscale_all_dim": 0.5, "truncate": false})",
       {0.003380787F, 3.5355337e-05F, 6.8562044e-06F, 1.3295739e-06F, 2.578346e-07F},
       1.155722F,
       163840}};
  for (const Case& expected : cases) {
    for (const std::string& spelling :
         {R"("rope_scaling": )" + expected.settings, R"("rope_parameters": )" + expected.settings,
          R"("rope_parameters": {"full_attention": )" + expected.settings + "}"}) {
      SCOPED_TRACE(spelling);
      const ModelConfig config = config_with(spelling);
      EXPECT_EQ(std::vector(config.rope_frequencies.begin() + 3, config.rope_frequencies.end()),
                expected.slow_pairs);
      EXPECT_FLOAT_EQ(config.rope_magnitude, expected.magnitude);
      EXPECT_EQ(config.max_positions, expected.max_positions);
    }
  }
  EXPECT_EQ(config_with(R"("rope_parameters": {"rope_theta": 256})").rope_frequencies[1], 0.5F);
}

TEST(Config, RefusalsNameTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "mamba")", "'mamba' is not supported (supported: llama, mistral, "},
      {R"("model_type": "qwen3_next")", "'qwen3_next' is not supported"},
      {R"("model_type": "mistral3", "text_config": {"model_type": "mistral4"})", "'mistral4'"},
      {R"("model_type": "granitemoehybrid", "mamba_n_heads": 4)", "no attention layer"},
      {R"("model_type": "nemotron_h", "time_step_limit": [0, 0.1])", "limit on Mamba's time steps"},
      {R"("model_type": "nemotron_h", "hybrid_override_pattern": "*X")", "'X' layers"},
      {R"("model_type": "deepseek_v3", "scoring_func": "softmax")", "scoring_func"},
      {R"("model_type": "deepseek_v3", "n_group": 7)", "from 4 of 7 equal groups"},
      {R"("model_type": "deepseek_v3", "kv_lora_rank": 20)", "no multiple of 16"},
      {R"("model_type": "gpt_oss", "swiglu_limit": 9)", "swiglu_limit"},
      {R"("model_type": "gemma4_text", "num_key_value_heads": 2, "num_kv_shared_layers": 1)",
       "layer 1 has no earlier one"},
      {R"("model_type": "gemma3_text", "use_bidirectional_attention": true)", "not causal"},
      {R"("model_type": "gemma2", "layer_types": ["full_attention"])", "1 entries for 2 layers"},
      {R"("model_type": "mistral", "sliding_window": 0)", "sliding_window is 0"},
      {R"("model_type": "mixtral", "num_experts_per_tok": 9)", "between 1 and 8"},
      {R"("model_type": "granite", "logits_scaling": 0)", "logits_scaling is 0"},
      {R"("model_type": "phi3", "rope_scaling": {"type": "su"})", "needs 8 short factors"},
      {R"("model_type": "phi3", "partial_rotary_factor": 0.2)", "cannot rotate 3 of"},
      {R"("model_type": "qwen3_5_text")", "no attention layer"},
      {R"("model_type": "qwen3_5_text", "linear_num_value_heads": 3)", "shared evenly"},
      {R"("model_type": null)", "model_type is missing"},
      {R"("architectures": ["LlamaForSequenceClassification"])", "not a model that generates text"},
      {R"("quantization_config": {"quant_method": "hqq"})", "quantized with 'hqq'"},
      {R"("hidden_act": "gelu")", "activation 'gelu'"},
      {R"("layer_types": ["full_attention", "sliding_attention"])", "'sliding_attention' layers"},
      {R"("rope_scaling": {"type": "dynamic", "factor": 2})", "RoPE type 'dynamic'"},
      {R"("rope_scaling": {"type": "linear"})", "needs a factor"},
      {R"("rope_scaling": {"type": "linear", "factor": 0})", "factor is 0"},
      {R"("partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("hidden_size": null)", "config.json: hidden_size is missing"},
      {R"("hidden_size": "32")", "'hidden_size' must be an integer"},
      {R"("hidden_size": 1e300)", "'hidden_size' must be an integer"},
      {R"("num_hidden_layers": 4294967297)", "must be between 1 and 1024"},
      {R"("num_attention_heads": 0)", "num_attention_heads is 0"},
      {R"("num_key_value_heads": 3)", "shared evenly"},
      {R"("head_dim": 7)", "even one"}};
  for (const auto& refusal : cases) EXPECT_ERROR(config_with(refusal.first), refusal.second);
}

TEST(GenerationConfig, JoinsEndTokensAndTakesSamplingDefaults) {
  const TempDir folder;
  const auto bare = write_file(folder / "config.json", config_text(R"("eos_token_id": 2)"));
  EXPECT_THAT(read_generation_config(folder.path()).eos_tokens, testing::ElementsAre(2));

  write_file(folder / "generation_config.json",
             R"({"eos_token_id": [7, 8, 7], "temperature": 0.5, "top_k": -1, "top_p": null})");
  const GenerationConfig config = read_generation_config(folder.path());
  EXPECT_THAT(config.eos_tokens, testing::ElementsAre(7, 8, 2));
  EXPECT_EQ(config.temperature, 0.5F);
  EXPECT_EQ(config.top_k, 0);
  EXPECT_EQ(config.top_p, std::nullopt);
  EXPECT_THAT(read_generation_config(bare).eos_tokens, testing::ElementsAre(2));

  write_file(folder / "generation_config.json", R"({"top_p": 90})");
  EXPECT_ERROR(read_generation_config(folder.path()), "generation_config.json: top_p is 90");
}

}  // namespace
}  // namespace tokenmill
