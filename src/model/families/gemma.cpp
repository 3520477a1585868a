#include "model/families/gemma.h"

#include <cmath>

namespace tokenmill {
namespace {

/// The last of every `period` layers sees all positions.
void read_gemma_json(const JsonFields& settings, int period, ModelConfig& config) {
  if (settings.boolean("use_bidirectional_attention").value_or(false)) {
    fail_unsupported(settings.source(), "attention that is not causal");
  }
  read_llama_shape(settings, config);
  read_attention_bias(settings, config);
  read_windows(settings, config, [&](int layer) { return (layer + 1) % period != 0; });
  set_gemma_blocks(read_factor(settings, "query_pre_attn_scalar", 256), config);
  config.logit_softcap = read_factor(settings, "final_logit_softcapping", 0);
}

/// GGUF does not record the scale of the scores, which is unusual in the 27B models alone. They
/// are known by their width, which pruning or merging layers leaves as it is.
void read_gemma_gguf(const GgufSettings& settings, int period, int width_of_27b,
                     ModelConfig& config) {
  read_llama_shape(settings, config);
  read_windows(settings, period, config);
  set_gemma_blocks(config.hidden_size == width_of_27b ? 1.0 * config.hidden_size / config.heads
                                                      : config.head_dim,
                   config);
  config.activation = Activation::gelu_tanh;
  config.logit_softcap = settings.factor("final_logit_softcapping", 0);
}

void read_gemma2_json(const JsonFields& settings, ModelConfig& config) {
  read_gemma_json(settings, 2, config);
  config.attention_softcap = read_factor(settings, "attn_logit_softcapping", 0);
}

void read_gemma2_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_gemma_gguf(settings, 2, 4608, config);
  config.attention_softcap = settings.factor("attn_logit_softcapping", 0);
  // The first files have no window in their metadata.
  if (settings.integer("attention.sliding_window")) return;
  for (int layer = 0; layer < config.layers; layer += 2) config.layer_specs[layer].window = 4096;
}

void read_gemma3_json(const JsonFields& settings, ModelConfig& config) {
  read_gemma_json(settings, read_size(settings, "sliding_window_pattern", kMaxLayers, 6), config);
  config.qk_norm = true;
  // The stated context has the scaling in it already.
  config.max_positions = read_size(settings, "max_position_embeddings", kMaxPositions);
  set_local_rope(settings.source(), read_local_rope(settings, config), config);
}

void read_gemma3_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_gemma_gguf(settings, 6, 5376, config);
  config.qk_norm = true;
  config.max_positions = settings.size("context_length", kMaxPositions);
  set_local_rope(settings.source, read_local_rope(settings, config), config);
}

void write_gemma_gguf(const JsonFields& settings, const ModelConfig& config, GgufMetadata& keys) {
  int sliding = 0;
  while (sliding < config.layers && config.layer(sliding) != LayerSpec{}) ++sliding;
  // llama.cpp would take a window of 0 at its word.
  const int window = config.layer(0).window;
  keys.set_integer("attention.sliding_window", window != 0 ? window : config.max_positions);
  // It also needs layers of both kinds.
  if (sliding > 0 && sliding < config.layers) {
    keys.set_integer("attention.sliding_window_pattern", sliding + 1);
  }
  keys.set_number("attn_logit_softcapping", config.attention_softcap);
  keys.set_number("final_logit_softcapping", config.logit_softcap);
  if (config.local_rope_frequencies.empty()) return;
  keys.set_number("rope.freq_base_swa", read_local_rope(settings, config).theta);
}

TensorLayout gemma_safetensors() {
  return {.rules = norms_stored_less_one({"norm", "input_layernorm", "post_attention_layernorm",
                                          "pre_feedforward_layernorm", "post_feedforward_layernorm",
                                          "self_attn.q_norm", "self_attn.k_norm"})};
}

}  // namespace

void set_gemma_blocks(double query_scalar, ModelConfig& config) {
  config.post_norms = true;
  config.embedding_scale = static_cast<float>(std::sqrt(config.hidden_size));
  config.attention_scale = static_cast<float>(1 / std::sqrt(query_scalar));
}

void set_local_rope(std::string_view source, const RopeSettings& rope, ModelConfig& config) {
  ModelConfig local = config;
  local.rope_magnitude = 1;
  apply_rope(rope, source, local);
  if (local.rope_magnitude != 1 || !local.long_rope_frequencies.empty()) {
    fail_unsupported(source, "YaRN or LongRoPE in a model with two RoPEs");
  }
  config.local_rope_frequencies = local.rope_frequencies;
  for (LayerSpec& spec : config.layer_specs) {
    if (spec.window != 0) spec.rope = LayerSpec::Rope::local;
  }
}

RopeSettings read_local_rope(const JsonFields& settings, const ModelConfig& config) {
  RopeSettings local{.theta = settings.number("rope_local_base_freq").value_or(10000),
                     .original_max_positions = 1.0 * config.max_positions};
  if (const auto by_type = settings.object("rope_parameters")) {
    const auto fields = by_type->object("sliding_attention");
    if (fields) read_rope_parameters(*fields, config.max_positions, local);
  }
  return local;
}

TensorLayout gemma_gguf() {
  return {.rules = {{"post_attention_norm", {"post_attention_layernorm"}},
                    {"ffn_norm", {"pre_feedforward_layernorm"}},
                    {"post_ffw_norm", {"post_feedforward_layernorm"}}}};
}

RopeSettings read_local_rope(const GgufSettings& settings, const ModelConfig& config) {
  return {.theta = settings.number("rope.freq_base_swa").value_or(10000),
          .original_max_positions = 1.0 * config.max_positions};
}

Family gemma2_family() {
  return {.model_types = {"gemma2"},
          .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
                          "max_position_embeddings": 8192, "tie_word_embeddings": true,
                          "hidden_activation": "gelu_pytorch_tanh",
                          "attn_logit_softcapping": 50, "final_logit_softcapping": 30})",
          .read_json = read_gemma2_json,
          .safetensors = gemma_safetensors(),
          .gguf_architecture = "gemma2",
          .read_gguf = read_gemma2_gguf,
          .write_gguf = write_gemma_gguf,
          .gguf = gemma_gguf()};
}

Family gemma3_family() {
  return {.model_types = {"gemma3", "gemma3_text"},
          .defaults = R"({"vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216,
                          "num_hidden_layers": 26, "num_attention_heads": 8,
                          "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
                          "max_position_embeddings": 131072, "rope_theta": 1e6,
                          "tie_word_embeddings": true, "hidden_activation": "gelu_pytorch_tanh"})",
          .read_json = read_gemma3_json,
          .safetensors = gemma_safetensors(),
          .gguf_architecture = "gemma3",
          .read_gguf = read_gemma3_gguf,
          .write_gguf = write_gemma_gguf,
          .gguf = gemma_gguf()};
}

}  // namespace tokenmill
