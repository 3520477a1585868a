#include <algorithm>

#include "model/families/family.h"

namespace tokenmill {
namespace {

/// The window applies to the layers from `first_sliding` on.
void read_qwen_windows(const JsonFields& settings, int64_t first_sliding, ModelConfig& config) {
  if (settings.boolean("use_sliding_window").value_or(false)) {
    read_windows(settings, config, [&](int layer) { return layer >= first_sliding; });
  } else {
    read_layer_types(settings, config, {"full_attention"}, [](int) { return true; });
  }
}

void read_qwen2_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_qwen_windows(settings, settings.integer("max_window_layers").value_or(28), config);
  config.qkv_bias = true;
}

void read_qwen3_json(const JsonFields& settings, ModelConfig& config) {
  read_qwen2_json(settings, config);
  read_attention_bias(settings, config);
  config.qk_norm = true;
}

void read_qwen3_moe_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_qwen_windows(settings, 0, config);
  read_attention_bias(settings, config);
  config.qk_norm = true;
  read_experts(settings, read_size(settings, "moe_intermediate_size", kMaxIntermediateSize),
               config);
  config.experts.normalize = settings.boolean("norm_topk_prob").value_or(false);
  const int step = read_size(settings, "decoder_sparse_step", kMaxLayers, 1);
  const std::vector<int64_t> dense = settings.integers("mlp_only_layers");
  for (int layer = 0; layer < config.layers; ++layer) {
    config.layer_specs[layer].experts =
        (layer + 1) % step == 0 && std::ranges::count(dense, layer) == 0;
  }
}

void read_qwen3_vl_moe_json(const JsonFields& settings, ModelConfig& config) {
  read_qwen3_moe_json(settings, config);
  config.experts.normalize = true;
}

void read_qwen2_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  const int64_t window = settings.integer("attention.sliding_window").value_or(0);
  if (window > 0 && window < config.max_positions &&
      !settings.file.has(settings.prefix + "attention.sliding_window_pattern")) {
    fail_unsupported(settings.source, "a sliding window on layers that the file does not list");
  }
  read_windows(settings, 0, config);
}

void read_qwen3_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_qwen2_gguf(settings, config);
  config.qk_norm = true;
}

void read_qwen3_moe_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_qwen3_gguf(settings, config);
  read_experts(settings, config);
}

}  // namespace

Family qwen2_family() {
  return {.model_types = {"qwen2"},
          .defaults = R"({"sliding_window": 4096})",
          .read_json = read_qwen2_json,
          .gguf_architecture = "qwen2",
          .read_gguf = read_qwen2_gguf};
}

Family qwen3_family() {
  return {.model_types = {"qwen3"},
          .defaults = R"({"head_dim": 128, "sliding_window": 4096})",
          .read_json = read_qwen3_json,
          .gguf_architecture = "qwen3",
          .read_gguf = read_qwen3_gguf};
}

Family qwen3_moe_family() {
  return {.model_types = {"qwen3_moe"},
          .defaults = R"({"num_key_value_heads": 4, "sliding_window": 4096, "num_experts": 128,
                          "num_experts_per_tok": 8, "moe_intermediate_size": 768})",
          .read_json = read_qwen3_moe_json,
          .gguf_architecture = "qwen3moe",
          .read_gguf = read_qwen3_moe_gguf};
}

// Text has the same position on all three axes of Qwen3-VL's RoPE, which makes it the usual one.
Family qwen3_vl_family() {
  return {.model_types = {"qwen3_vl", "qwen3_vl_text"},
          .defaults = R"({"head_dim": 128, "rope_theta": 5e5, "max_position_embeddings": 128000})",
          .read_json = read_qwen3_json,
          .gguf_architecture = "qwen3vl",
          .read_gguf = read_qwen3_gguf,
          .write_gguf = write_rope_sections};
}

Family qwen3_vl_moe_family() {
  // The published experts are transposed. As in transformers, their shape tells.
  std::vector<TensorRule> rules = {{"mlp.experts.*.gate_proj", {"mlp.experts.*.gate_proj"}},
                                   {"mlp.experts.*.up_proj", {"mlp.experts.*.up_proj"}},
                                   {"mlp.experts.*.down_proj", {"mlp.experts.*.down_proj"}}};
  for (const auto storage : {TensorRule::Storage::plain, TensorRule::Storage::transposed}) {
    rules.push_back({"mlp.experts.gate_up_proj",
                     {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"},
                     storage});
    rules.push_back({"mlp.experts.down_proj", {"mlp.experts.*.down_proj"}, storage});
  }
  return {.model_types = {"qwen3_vl_moe", "qwen3_vl_moe_text"},
          .defaults = R"({"rope_theta": 5e5, "max_position_embeddings": 128000, "num_experts": 60,
                          "num_experts_per_tok": 4, "moe_intermediate_size": 1408})",
          .read_json = read_qwen3_vl_moe_json,
          .safetensors = {.rules = std::move(rules)},
          .gguf_architecture = "qwen3vlmoe",
          .read_gguf = read_qwen3_moe_gguf,
          .write_gguf = write_rope_sections};
}

}  // namespace tokenmill
