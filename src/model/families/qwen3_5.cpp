#include "model/families/family.h"
#include "model/families/recurrent_settings.h"

namespace tokenmill {
namespace {

void place_delta_layers(std::string_view source, const std::vector<bool>& recurrent,
                        ModelConfig& config) {
  place_recurrent_layers(source, recurrent, config);
  config.qk_norm = config.attention_gate = true;
}

/// Pairs are dealt in turn to time, rows and columns, until a section is used up.
void deal_rope_axes(std::vector<int64_t> sections, ModelConfig& config) {
  if (sections.size() < 3) sections = {11, 11, 10};
  for (int64_t pair = 0; pair < std::ssize(config.rope_frequencies); ++pair) {
    config.rope_axes.push_back(pair / 3 < sections[pair % 3] ? pair % 3 : 0);
  }
}

void read_qwen3_5_json(const JsonFields& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  if (config.activation != Activation::silu) {
    fail_unsupported(settings.source(), "delta-rule layers with another activation than SiLU");
  }
  apply_rope(read_rope(settings, config), settings.source(), config);
  const JsonFields rope = settings.object("rope_parameters")
                              .value_or(settings.object("rope_scaling").value_or(settings));
  deal_rope_axes(rope.integers("mrope_section"), config);
  read_attention_bias(settings, config);
  config.recurrent = {.key_heads = read_size(settings, "linear_num_key_heads", kMaxHeads),
                      .value_heads = read_size(settings, "linear_num_value_heads", kMaxHeads),
                      .key_dim = read_size(settings, "linear_key_head_dim", kMaxHeadDim),
                      .value_dim = read_size(settings, "linear_value_head_dim", kMaxHeadDim),
                      .conv_width = read_size(settings, "linear_conv_kernel_dim", kMaxConvWidth)};
  const int period = read_size(settings, "full_attention_interval", kMaxLayers, 4);
  const auto usually = [&](int layer) { return (layer + 1) % period != 0; };
  place_delta_layers(settings.source(),
                     read_layer_types(settings, config, {"linear_attention"}, usually), config);
}

void read_qwen3_5_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  apply_rope(read_rope(settings, config), settings.source, config);
  deal_rope_axes(settings.file.integers(settings.prefix + "rope.dimension_sections"), config);
  config.recurrent = read_state_shape(settings, RecurrentShape::Kind::delta_rule);
  const int period = settings.size("full_attention_interval", kMaxLayers, 4);
  place_delta_layers(settings.source,
                     settings.layer_flags("attention.recurrent_layers", period, config), config);
}

void read_qwen3_5_moe_json(const JsonFields& settings, ModelConfig& config) {
  read_qwen3_5_json(settings, config);
  read_experts(settings, read_size(settings, "moe_intermediate_size", kMaxIntermediateSize),
               config);
  config.mixture = {
      .shared_size = read_size(settings, "shared_expert_intermediate_size", kMaxIntermediateSize),
      .shared_gate = true};
}

void read_qwen3_5_moe_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_qwen3_5_gguf(settings, config);
  read_experts(settings, config);
  config.mixture = {.shared_size = settings.size("expert_shared_feed_forward_length",
                                                 kMaxIntermediateSize, config.intermediate_size),
                    .shared_gate = true};
}

void write_qwen3_5_gguf(const JsonFields& settings, const ModelConfig& config, GgufMetadata& keys) {
  write_state_shape(config.recurrent, keys);
  int period = 1;
  while (period < config.layers && config.layer(period - 1).mixer != TokenMixer::attention)
    ++period;
  keys.set_integer("full_attention_interval", period);
  write_rope_sections(settings, config, keys);
}

}  // namespace

Family qwen3_5_family() {
  constexpr auto kTaps = TensorRule::Storage::by_channel;
  std::vector<TensorRule> rules =
      norms_stored_less_one({"norm", "input_layernorm", "post_attention_layernorm",
                             "self_attn.q_norm", "self_attn.k_norm"});
  rules.push_back({.stored = "linear_attn.A_log",
                   .parts = {"linear_attn.decay_rate"},
                   .convert = decay_rate_of});
  return {.model_types = {"qwen3_5", "qwen3_5_text"},
          .defaults = R"({"num_key_value_heads": 4, "head_dim": 256, "partial_rotary_factor": 0.25,
                          "linear_num_key_heads": 16, "linear_num_value_heads": 32,
                          "linear_key_head_dim": 128, "linear_value_head_dim": 128,
                          "linear_conv_kernel_dim": 4})",
          .read_json = read_qwen3_5_json,
          .safetensors = {.rules = std::move(rules)},
          .gguf_architecture = "qwen35",
          .read_gguf = read_qwen3_5_gguf,
          .write_gguf = write_qwen3_5_gguf,
          .gguf = {.rules = {
                       {"post_attention_norm", {"post_attention_layernorm"}},
                       {"attn_qkv", {"linear_attn.in_proj_qkv"}},
                       {"attn_gate", {"linear_attn.in_proj_z"}},
                       {"attn_qkv_gate", {"linear_attn.in_proj_qkv", "linear_attn.in_proj_z"}},
                       {"ssm_beta", {"linear_attn.in_proj_b"}},
                       {"ssm_alpha", {"linear_attn.in_proj_a"}},
                       {"ssm_beta_alpha", {"linear_attn.in_proj_b", "linear_attn.in_proj_a"}},
                       {"ssm_a", {"linear_attn.decay_rate"}},
                       {"ssm_dt.bias", {"linear_attn.dt_bias"}},
                       {"ssm_conv1d", {"linear_attn.conv1d"}, kTaps},
                       {"ssm_norm", {"linear_attn.norm"}},
                       {"ssm_out", {"linear_attn.out_proj"}},
                   }}};
}

/// Qwen3.6 too.
Family qwen3_5_moe_family() {
  Family family = qwen3_5_family();
  family.model_types = {"qwen3_5_moe", "qwen3_5_moe_text"};
  family.defaults = R"({"num_key_value_heads": 2, "head_dim": 256, "partial_rotary_factor": 0.25,
                        "linear_num_key_heads": 16, "linear_num_value_heads": 32,
                        "linear_key_head_dim": 128, "linear_value_head_dim": 128,
                        "linear_conv_kernel_dim": 4, "num_experts": 256, "num_experts_per_tok": 8,
                        "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})";
  family.read_json = read_qwen3_5_moe_json;
  family.gguf_architecture = "qwen35moe";
  family.read_gguf = read_qwen3_5_moe_gguf;
  return family;
}

}  // namespace tokenmill
