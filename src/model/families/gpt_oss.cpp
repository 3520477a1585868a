#include "model/families/family.h"

namespace tokenmill {
namespace {

void set_gpt_oss_layers(ModelConfig& config) {
  config.attention_sinks = config.mixture.biases = true;
  config.experts.activation = Activation::clamped_swiglu;
}

void read_gpt_oss_json(const JsonFields& settings, ModelConfig& config) {
  if (read_factor(settings, "swiglu_limit", kSwigluLimit) != kSwigluLimit ||
      read_factor(settings, "swiglu_alpha", kSwigluAlpha) != kSwigluAlpha) {
    fail_unsupported(settings.source(), "another swiglu_limit than 7 or swiglu_alpha than 1.702");
  }
  read_llama_shape(settings, config);
  read_attention_bias(settings, config);
  read_windows(settings, config, [](int layer) { return layer % 2 == 0; });
  read_experts(settings, config.intermediate_size, config);
  set_gpt_oss_layers(config);
}

void read_gpt_oss_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  RopeSettings rope = read_rope(settings, config);
  // The published files leave it out, and the model was trained so.
  rope.truncate =
      settings.file.boolean(settings.prefix + "rope.scaling.yarn_truncate").value_or(false);
  apply_rope(rope, settings.source, config);
  read_windows(settings, 2, config);
  read_experts(settings, config);
  set_gpt_oss_layers(config);
}

void write_gpt_oss_gguf(const JsonFields& settings, const ModelConfig& config, GgufMetadata& keys) {
  write_window(settings, config, keys);
  keys.set_boolean("rope.scaling.yarn_truncate", read_rope(settings, config).truncate);
}

TensorLayout gpt_oss_safetensors() {
  std::vector<TensorRule> rules = {{"mlp.router", {"mlp.gate"}}};
  // Only MXFP4 experts are not transposed.
  for (const auto storage : {TensorRule::Storage::transposed, TensorRule::Storage::plain}) {
    rules.push_back({.stored = "mlp.experts.gate_up_proj",
                     .parts = {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"},
                     .storage = storage,
                     .alternating = true});
    rules.push_back({"mlp.experts.down_proj", {"mlp.experts.*.down_proj"}, storage});
  }
  return {.rules = std::move(rules)};
}

}  // namespace

Family gpt_oss_family() {
  return {.model_types = {"gpt_oss"},
          .defaults = R"({"num_key_value_heads": 8, "head_dim": 64, "sliding_window": 128,
                          "max_position_embeddings": 131072, "rms_norm_eps": 1e-5,
                          "attention_bias": true, "num_experts": 128, "num_experts_per_tok": 4,
                          "rope_theta": 150000,
                          "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                                              "original_max_position_embeddings": 4096}})",
          .read_json = read_gpt_oss_json,
          .safetensors = gpt_oss_safetensors(),
          .gguf_architecture = "gpt-oss",
          .read_gguf = read_gpt_oss_gguf,
          .write_gguf = write_gpt_oss_gguf,
          .gguf = {.rules = {{"post_attention_norm", {"post_attention_layernorm"}},
                             {"attn_sinks.weight", {"self_attn.sinks"}}}}};
}

}  // namespace tokenmill
