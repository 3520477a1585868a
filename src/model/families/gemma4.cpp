#include <cmath>

#include "base/batch.h"
#include "base/error.h"
#include "model/families/gemma.h"

// The model's heads are those of the layers that see all positions.
namespace tokenmill {
namespace {

struct SlidingHeads {
  int kv_heads;
  int head_dim;
};

/// Follows the windows and the main RoPE.
void set_gemma4_layers(std::string_view source, SlidingHeads sliding, RopeSettings local_rope,
                       int64_t shared_layers, ModelConfig& config) {
  check_heads(source, config);
  if (sliding.kv_heads % config.kv_heads != 0 || config.heads % sliding.kv_heads != 0) {
    fail_unsupported(source, "these numbers of KV heads in its two kinds of layer");
  }
  set_gemma_blocks(1, config);
  config.qk_norm = config.value_norm = config.layer_scales = true;
  local_rope.dimensions = sliding.head_dim;
  set_local_rope(source, local_rope, config);
  std::array<int, 2> sources = {-1, -1};
  for (int layer = 0; layer < config.layers; ++layer) {
    LayerSpec& spec = config.layer_specs[layer];
    const bool slides = spec.rope == LayerSpec::Rope::local;
    if (slides) spec.kv_heads = sliding.kv_heads;
    if (slides) spec.head_dim = sliding.head_dim;
    if (slides) spec.ahead = kAllAhead;  // Only within an image, and not in every model.
    int& last_of_its_kind = sources[slides ? 1 : 0];
    if (layer < config.layers - shared_layers) {
      last_of_its_kind = layer;
    } else if (spec.kv_source = last_of_its_kind; spec.kv_source < 0) {
      fail("{}: layer {} has no earlier one of its kind to share keys and values with", source,
           layer);
    }
  }
}

void set_pad_token(std::string_view source, std::optional<int64_t> id, ModelConfig& config) {
  config.pad_token = static_cast<int>(checked_range(
      source, "the padding token", static_cast<double>(id.value_or(0)), 0, config.vocab_size - 1));
}

void add_gemma4_experts(ModelConfig& config) {
  config.mixture.beside_mlp = true;
  config.experts.logit_scale = 1 / std::sqrt(static_cast<float>(config.hidden_size));
}

void read_global_heads(const JsonFields& settings, ModelConfig& config) {
  const auto by_layer = settings.object("per_layer_config");
  if (!by_layer) {
    config.head_dim = read_size(settings, "global_head_dim", kMaxHeadDim, 512);
    if (!settings.boolean("attention_k_eq_v").value_or(false)) return;
    config.kv_heads = read_size(settings, "num_global_key_value_heads", kMaxHeads, config.kv_heads);
    return;
  }
  // It lists those layers alone. Were they not alike, their tensors would not fit.
  for (const auto& [layer, own] : by_layer->object_members()) {
    config.head_dim = read_size(own, "head_dim", kMaxHeadDim, config.head_dim);
    config.kv_heads = read_size(own, "num_key_value_heads", kMaxHeads, config.kv_heads);
  }
}

void read_gemma4_json(const JsonFields& settings, ModelConfig& config) {
  if (settings.string("use_bidirectional_attention") == "all") {
    fail_unsupported(settings.source(), "attention that is not causal");
  }
  const auto flag = [&](const char* key) { return settings.boolean(key).value_or(false); };
  read_dense_shape(settings, config);
  read_attention_bias(settings, config);
  read_windows(settings, config, [](int layer) { return (layer + 1) % 6 != 0; });
  config.layer_specs.back().window = 0;
  const SlidingHeads sliding = {config.kv_heads, config.head_dim};
  read_global_heads(settings, config);
  apply_rope(read_rope(settings, config), settings.source(), config);
  set_gemma4_layers(settings.source(), sliding, read_local_rope(settings, config),
                    settings.integer("num_kv_shared_layers").value_or(0), config);
  for (LayerSpec& spec : config.layer_specs) {
    const bool has_own_kv = spec.kv_source < 0;
    spec.values_from_keys = has_own_kv && spec.window == 0 && flag("attention_k_eq_v");
    spec.mlp_factor = !has_own_kv && flag("use_double_wide_mlp") ? 2 : 1;
  }
  set_pad_token(settings.source(), settings.integer("pad_token_id"), config);
  config.logit_softcap = read_factor(settings, "final_logit_softcapping", 0);
  if (settings.integer("hidden_size_per_layer_input").value_or(0) != 0) {
    config.layer_input_size = read_size(settings, "hidden_size_per_layer_input", kMaxHeadDim);
  }
  if (!flag("enable_moe_block")) return;
  const char* size = settings.has("expert_intermediate_size") ? "expert_intermediate_size"
                                                              : "moe_intermediate_size";
  read_experts(settings, read_size(settings, size, kMaxIntermediateSize), config);
  add_gemma4_experts(config);
}

void read_gemma4_gguf(const GgufSettings& given, ModelConfig& config) {
  const GgufSettings settings = with_unlike_layers(given);
  read_llama_shape(settings, config);
  read_windows(settings, 6, config);
  config.activation = Activation::gelu_tanh;
  const std::vector<int64_t> kv_heads = settings.by_layer("attention.head_count_kv", config);
  const SlidingHeads sliding = {
      checked_size(settings.source, "a layer's KV heads", std::ranges::max(kv_heads), kMaxHeads),
      settings.size("attention.key_length_swa", kMaxHeadDim)};
  set_gemma4_layers(settings.source, sliding, read_local_rope(settings, config),
                    settings.integer("attention.shared_kv_layers").value_or(0), config);
  const std::vector<int64_t> widths = settings.by_layer("feed_forward_length", config);
  for (int layer = 0; layer < config.layers; ++layer) {
    LayerSpec& spec = config.layer_specs[layer];
    const auto has = [&](const char* module) {
      return settings.tensor(fmt::format("blk.{}.{}.weight", layer, module)) != nullptr;
    };
    spec.values_from_keys = spec.kv_source < 0 && has("attn_k") && !has("attn_v");
    spec.mlp_factor = widths[layer] > config.intermediate_size ? 2 : 1;
  }
  set_pad_token(settings.source, settings.file.integer("tokenizer.ggml.padding_token_id"), config);
  config.logit_softcap = settings.factor("final_logit_softcapping", 0);
  if (settings.integer("embedding_length_per_layer_input").value_or(0) != 0) {
    config.layer_input_size = settings.size("embedding_length_per_layer_input", kMaxHeadDim);
  }
  if (settings.integer("expert_count").value_or(0) == 0) return;
  read_experts(settings, config);
  add_gemma4_experts(config);
}

void write_gemma4_gguf(const JsonFields& settings, const ModelConfig& config, GgufMetadata& keys) {
  const auto slides = [&](int layer) {
    return config.layer(layer).rope == LayerSpec::Rope::local ? 1 : 0;
  };
  const auto width = [&](int layer) {
    return config.layer(layer).mlp_factor * config.intermediate_size;
  };
  write_by_layer("attention.sliding_window_pattern", config, slides, keys);
  write_by_layer(
      "attention.head_count_kv", config, [&](int layer) { return config.kv_heads_of(layer); },
      keys);
  write_by_layer("feed_forward_length", config, width, keys);
  keys.set_integer("attention.sliding_window",
                   read_size(settings, "sliding_window", kMaxPositions));
  for (const char* key :
       {"attention.key_length_swa", "attention.value_length_swa", "rope.dimension_count_swa"}) {
    keys.set_integer(key, 2 * config.local_rope_frequencies.size());
  }
  keys.set_integer(
      "attention.shared_kv_layers",
      config.layers - std::ranges::count(config.layer_specs, -1, &LayerSpec::kv_source));
  keys.set_integer("embedding_length_per_layer_input", config.layer_input_size);
  keys.set_number("final_logit_softcapping", config.logit_softcap);
  keys.set_number("rope.freq_base_swa", read_local_rope(settings, config).theta);
}

TensorLayout gemma4_safetensors() {
  return {.rules = {
              {"layer_scalar", {"layer_scale"}},
              {"router.proj", {"mlp.gate"}},
              {"router.scale", {"mlp.gate_scale"}},
              {"router.per_expert_scale", {"mlp.expert_scale"}},
              {"post_feedforward_layernorm_1", {"mlp.post_norm"}},
              {"pre_feedforward_layernorm_2", {"mlp.experts_norm"}},
              {"post_feedforward_layernorm_2", {"mlp.experts_post_norm"}},
              {"experts.*.gate_proj", {"mlp.experts.*.gate_proj"}},
              {"experts.*.up_proj", {"mlp.experts.*.up_proj"}},
              {"experts.*.down_proj", {"mlp.experts.*.down_proj"}},
              {"experts.gate_up_proj", {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"}},
              {"experts.down_proj", {"mlp.experts.*.down_proj"}},
          }};
}

TensorLayout gemma4_gguf() {
  TensorLayout layout = gemma_gguf();
  layout.fall_back_on({
      {"per_layer_token_embd", {"embed_tokens_per_layer"}},
      {"per_layer_model_proj", {"per_layer_model_projection"}},
      {"per_layer_proj_norm", {"per_layer_projection_norm"}},
      {"inp_gate", {"per_layer_input_gate"}},
      {"proj", {"per_layer_projection"}},
      {"post_norm", {"post_per_layer_input_norm"}},
      {"layer_output_scale.weight", {"layer_scale"}},
      {"ffn_gate_inp.scale", {"mlp.gate_scale"}},
      {"ffn_down_exps.scale", {"mlp.expert_scale"}},
      {"post_ffw_norm_1", {"mlp.post_norm"}},
      {"pre_ffw_norm_2", {"mlp.experts_norm"}},
      {"post_ffw_norm_2", {"mlp.experts_post_norm"}},
  });
  // The published layers that share keys and values have matrices for their own all the same.
  layout.spare = {"attn_k", "attn_v", "attn_k_norm"};
  return layout;
}

}  // namespace

Family gemma4_family() {
  return {.model_types = {"gemma4", "gemma4_text"},
          .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "sliding_window": 512,
                          "max_position_embeddings": 131072, "tie_word_embeddings": true,
                          "hidden_activation": "gelu_pytorch_tanh", "hidden_size_per_layer_input": 256,
                          "rope_parameters": {"rope_type": "proportional", "rope_theta": 1e6,
                                              "partial_rotary_factor": 0.25}})",
          .read_json = read_gemma4_json,
          .safetensors = gemma4_safetensors(),
          .gguf_architecture = "gemma4",
          .read_gguf = read_gemma4_gguf,
          .write_gguf = write_gemma4_gguf,
          .gguf = gemma4_gguf()};
}

Family gemma4_unified_family() {
  return {.model_types = {"gemma4_unified", "gemma4_unified_text"},
          .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "sliding_window": 1024,
                          "max_position_embeddings": 262144, "tie_word_embeddings": true,
                          "hidden_activation": "gelu_pytorch_tanh",
                          "rope_parameters": {"rope_type": "proportional", "rope_theta": 1e6,
                                              "partial_rotary_factor": 0.25}})",
          .read_json = read_gemma4_json,
          .safetensors = gemma4_safetensors(),
          .gguf_architecture = "gemma4"};
}

}  // namespace tokenmill
