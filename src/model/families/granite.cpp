#include <algorithm>

#include "model/families/family.h"
#include "model/families/recurrent_settings.h"

namespace tokenmill {
namespace {

void drop_granite_rope(ModelConfig& config) {
  for (LayerSpec& spec : config.layer_specs) spec.rope = LayerSpec::Rope::none;
}

void read_granite_json(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  read_attention_bias(settings, config);
  config.mlp_bias = settings.boolean("mlp_bias").value_or(false);
  config.embedding_scale = read_factor(settings, "embedding_multiplier", 1);
  config.residual_scale = read_factor(settings, "residual_multiplier", 1);
  config.attention_scale = read_factor(settings, "attention_multiplier", 1);
  config.logit_scale = 1 / read_factor(settings, "logits_scaling", 1);
}

void read_granite_moe_json(const JsonFields& settings, ModelConfig& config) {
  read_granite_json(settings, config);
  config.mlp_bias = false;
  const bool has_experts = settings.integer("num_local_experts").value_or(0) != 0;
  if (has_experts) read_experts(settings, config.intermediate_size, config);
  if (has_experts && settings.integer("shared_intermediate_size").value_or(0) == 0) return;
  (has_experts ? config.mixture.shared_size : config.intermediate_size) =
      read_size(settings, "shared_intermediate_size", kMaxIntermediateSize);
}

void read_granite4_json(const JsonFields& settings, ModelConfig& config) {
  read_granite_moe_json(settings, config);
  if (settings.string("position_embedding_type") != "rope") drop_granite_rope(config);
  const std::vector<bool> recurrent =
      read_layer_types(settings, config, {"mamba", "linear_attention"}, [](int) { return true; });
  if (std::ranges::count(recurrent, true) == 0) return;
  check_mamba(settings, "hidden_act");
  const int heads = read_size(settings, "mamba_n_heads", kMaxHeads);
  const int values = read_size(settings, "mamba_expand", kMaxHeads) * config.hidden_size;
  config.recurrent = {
      .key_heads = read_size(settings, "mamba_n_groups", kMaxHeads),
      .value_heads = heads,
      .key_dim = read_size(settings, "mamba_d_state", kMaxHeadDim),
      .value_dim = checked_size(settings.source(), "mamba_d_head", values / heads, kMaxHeadDim),
      .conv_width = read_size(settings, "mamba_d_conv", kMaxConvWidth),
      .kind = RecurrentShape::Kind::mamba2};
  config.convolution_bias = settings.boolean("mamba_conv_bias").value_or(true);
  config.recurrent_bias = settings.boolean("mamba_proj_bias").value_or(false);
  place_recurrent_layers(settings.source(), recurrent, config);
}

void read_granite_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  const bool has_experts = settings.integer("expert_count").value_or(0) != 0;
  if (has_experts) read_experts(settings, config);
  if (settings.integer("expert_shared_feed_forward_length").value_or(0) != 0) {
    (has_experts ? config.mixture.shared_size : config.intermediate_size) =
        settings.size("expert_shared_feed_forward_length", kMaxIntermediateSize);
  }
  config.embedding_scale = settings.factor("embedding_scale", 1);
  config.residual_scale = settings.factor("residual_scale", 1);
  config.attention_scale = settings.factor("attention.scale", 0);
  config.logit_scale = 1 / settings.factor("logit_scale", 1);
  // For this family the key says whether there is a RoPE.
  if (!settings.file.boolean(settings.prefix + "rope.scaling.finetuned").value_or(true)) {
    drop_granite_rope(config);
  }
}

void read_granite4_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_granite_gguf(with_unlike_layers(settings), config);
  read_mamba(settings, config);
  place_recurrent_layers(settings.source, layers_without_heads(settings, config), config);
}

void write_granite_gguf(const JsonFields& /*settings*/, const ModelConfig& config,
                        GgufMetadata& keys) {
  keys.set_number("embedding_scale", config.embedding_scale);
  keys.set_number("residual_scale", config.residual_scale);
  keys.set_number("attention.scale", config.attention_scale);
  keys.set_number("logit_scale", 1 / config.logit_scale);
  keys.set_boolean("rope.scaling.finetuned", config.layer(0).rope != LayerSpec::Rope::none);
  if (config.recurrent.key_heads == 0) return;
  write_state_shape(config.recurrent, keys);
  write_layers_with_heads(config, keys);
}

std::string_view granite_architecture(const ModelConfig& config) {
  if (config.recurrent.key_heads > 0) return "granitehybrid";
  return config.experts.count > 0 ? "granitemoe" : "granite";
}

TensorLayout granite_moe_safetensors() {
  const std::vector<std::string_view> inputs = {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"};
  return {
      .rules = {
          {"block_sparse_moe.router.layer", {"mlp.gate"}},
          {"block_sparse_moe.input_linear", inputs},
          {"block_sparse_moe.output_linear", {"mlp.experts.*.down_proj"}},
          // As transformers 5 holds them.
          {"block_sparse_moe.router", {"mlp.gate"}},
          {"block_sparse_moe.experts.gate_up_proj", inputs},
          {"block_sparse_moe.experts.down_proj", {"mlp.experts.*.down_proj"}},
          // Without experts, the shared one is the MLP.
          {"shared_mlp.input_linear", {"mlp.gate_proj", "mlp.up_proj"}},
          {"shared_mlp.output_linear", {"mlp.down_proj"}},
          {"shared_mlp.input_linear", {"mlp.shared_expert.gate_proj", "mlp.shared_expert.up_proj"}},
          {"shared_mlp.output_linear", {"mlp.shared_expert.down_proj"}},
          {"mamba.in_proj", {"mamba.in_proj_z", "mamba.in_proj_xbc", "mamba.in_proj_dt"}},
          {.stored = "mamba.A_log", .parts = {"mamba.decay_rate"}, .convert = decay_rate_of},
      }};
}

}  // namespace

Family granite_family() {
  return {.model_types = {"granite"},
          .defaults = R"({"max_position_embeddings": 2048})",
          .read_json = read_granite_json,
          .gguf_architecture = "granite",
          .read_gguf = read_granite_gguf,
          .write_gguf = write_granite_gguf,
          .gguf = {.interleaved_rotary = true}};
}

Family granite_moe_family() {
  return {.model_types = {"granitemoe", "granitemoeshared"},
          .defaults = R"({"max_position_embeddings": 2048, "num_local_experts": 8,
                          "num_experts_per_tok": 2})",
          .read_json = read_granite_moe_json,
          .safetensors = granite_moe_safetensors(),
          .gguf_architecture = "granitemoe",
          .read_gguf = read_granite_gguf,
          .write_gguf = write_granite_gguf,
          .gguf = {.interleaved_rotary = true}};
}

Family granite4_family() {
  return {.model_types = {"granitemoehybrid"},
          .defaults = R"({"max_position_embeddings": 2048, "num_local_experts": 8,
                          "num_experts_per_tok": 2, "shared_intermediate_size": 1024,
                          "mamba_n_heads": 128, "mamba_n_groups": 1, "mamba_d_state": 256,
                          "mamba_d_conv": 4, "mamba_expand": 2})",
          .read_json = read_granite4_json,
          .safetensors = granite_moe_safetensors(),
          .gguf_architecture = "granitehybrid",
          .read_gguf = read_granite4_gguf,
          .write_gguf = write_granite_gguf,
          .gguf = {.rules = mamba_gguf_rules(), .interleaved_rotary = true},
          .choose_gguf_architecture = granite_architecture};
}

}  // namespace tokenmill
