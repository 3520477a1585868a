#include <array>
#include <cmath>

#include "base/error.h"
#include "model/families/family.h"

// Text has the same position on all three axes of the family's RoPE, which makes it the usual one.
namespace tokenmill {
namespace {

void place_delta_layers(std::string_view source, const std::vector<bool>& recurrent,
                        ModelConfig& config) {
  if (config.delta.value_heads % config.delta.key_heads != 0) {
    fail("{}: {} value heads cannot be shared evenly among {} key heads", source,
         config.delta.value_heads, config.delta.key_heads);
  }
  bool attends = false;
  for (int layer = 0; layer < config.layers; ++layer) {
    if (recurrent[layer]) config.layer_specs[layer].mixer = TokenMixer::delta_rule;
    attends = attends || !recurrent[layer];
  }
  if (!attends) fail_unsupported(source, "no attention layer at all");
  config.qk_norm = config.attention_gate = true;
}

void read_qwen3_5_json(const JsonFields& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  if (config.activation != Activation::silu) {
    fail_unsupported(settings.source(), "delta-rule layers with another activation than SiLU");
  }
  apply_rope(read_rope(settings, config), settings.source(), config);
  read_attention_bias(settings, config);
  config.delta = {.key_heads = read_size(settings, "linear_num_key_heads", kMaxHeads),
                  .value_heads = read_size(settings, "linear_num_value_heads", kMaxHeads),
                  .key_dim = read_size(settings, "linear_key_head_dim", kMaxHeadDim),
                  .value_dim = read_size(settings, "linear_value_head_dim", kMaxHeadDim),
                  .conv_width = read_size(settings, "linear_conv_kernel_dim", kMaxConvWidth)};
  const int period = read_size(settings, "full_attention_interval", kMaxLayers, 4);
  const auto usually = [&](int layer) { return (layer + 1) % period != 0; };
  place_delta_layers(settings.source(),
                     read_layer_types(settings, config, "linear_attention", usually), config);
}

void read_qwen3_5_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_dense_shape(settings, config);
  apply_rope(read_rope(settings, config), settings.source, config);
  const int value_heads = settings.size("ssm.time_step_rank", kMaxHeads);
  const int values = settings.size("ssm.inner_size", value_heads * kMaxHeadDim);
  config.delta = {.key_heads = settings.size("ssm.group_count", kMaxHeads),
                  .value_heads = value_heads,
                  .key_dim = settings.size("ssm.state_size", kMaxHeadDim),
                  .value_dim = checked_size(settings.source, "the size of a value head",
                                            values / value_heads, kMaxHeadDim),
                  .conv_width = settings.size("ssm.conv_kernel", kMaxConvWidth),
                  .tiled_heads = true};
  const int period = settings.size("full_attention_interval", kMaxLayers, 4);
  place_delta_layers(settings.source,
                     settings.layer_flags("attention.recurrent_layers", period, config), config);
}

void write_qwen3_5_gguf(const JsonFields& /*settings*/, const ModelConfig& config,
                        GgufMetadata& keys) {
  const DeltaShape& delta = config.delta;
  keys.set_integer("ssm.group_count", delta.key_heads);
  keys.set_integer("ssm.time_step_rank", delta.value_heads);
  keys.set_integer("ssm.state_size", delta.key_dim);
  keys.set_integer("ssm.inner_size", delta.value_heads * delta.value_dim);
  keys.set_integer("ssm.conv_kernel", delta.conv_width);
  int period = 1;
  while (period < config.layers && config.layer(period - 1).mixer != TokenMixer::attention)
    ++period;
  keys.set_integer("full_attention_interval", period);
  // The pairs are dealt to the three axes in turn.
  const auto pairs = static_cast<int32_t>(config.rope_frequencies.size());
  keys.set_integers("rope.dimension_sections",
                    std::array{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
}

}  // namespace

Family qwen3_5_family() {
  constexpr auto kTaps = TensorRule::Storage::channel_taps;
  std::vector<TensorRule> rules =
      norms_stored_less_one({"norm", "input_layernorm", "post_attention_layernorm",
                             "self_attn.q_norm", "self_attn.k_norm"});
  rules.push_back({"linear_attn.conv1d", {"linear_attn.conv1d"}, kTaps});
  rules.push_back({.stored = "linear_attn.A_log",
                   .parts = {"linear_attn.decay_rate"},
                   .convert = [](float logarithm) { return -std::exp(logarithm); }});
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

}  // namespace tokenmill
