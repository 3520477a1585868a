#include "model/families/recurrent_settings.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "model/families/json_settings.h"

namespace tokenmill {

void place_recurrent_layers(std::string_view source, const std::vector<bool>& recurrent,
                            ModelConfig& config) {
  const RecurrentShape& shape = config.recurrent;
  if (shape.value_heads % shape.key_heads != 0) {
    fail("{}: {} value heads cannot be shared evenly among {} key heads", source, shape.value_heads,
         shape.key_heads);
  }
  for (int layer = 0; layer < config.layers; ++layer) {
    if (recurrent[layer]) config.layer_specs[layer].mixer = TokenMixer::recurrent;
  }
  if (std::ranges::count(config.layer_specs, TokenMixer::attention, &LayerSpec::mixer) == 0) {
    fail_unsupported(source, "no attention layer at all");
  }
}

RecurrentShape read_state_shape(const GgufSettings& settings, RecurrentShape::Kind kind) {
  const int value_heads = settings.size("ssm.time_step_rank", kMaxHeads);
  const int values = settings.size("ssm.inner_size", value_heads * kMaxHeadDim);
  return {.key_heads = settings.size("ssm.group_count", kMaxHeads),
          .value_heads = value_heads,
          .key_dim = settings.size("ssm.state_size", kMaxHeadDim),
          .value_dim = checked_size(settings.source, "the size of a value head",
                                    values / value_heads, kMaxHeadDim),
          .conv_width = settings.size("ssm.conv_kernel", kMaxConvWidth),
          .tiled_heads = kind == RecurrentShape::Kind::delta_rule,
          .kind = kind};
}

void write_state_shape(const RecurrentShape& shape, GgufMetadata& keys) {
  keys.set_integer("ssm.group_count", shape.key_heads);
  keys.set_integer("ssm.time_step_rank", shape.value_heads);
  keys.set_integer("ssm.state_size", shape.key_dim);
  keys.set_integer("ssm.inner_size", shape.values());
  keys.set_integer("ssm.conv_kernel", shape.conv_width);
}

std::vector<bool> layers_without_heads(const GgufSettings& settings, const ModelConfig& config) {
  std::vector<bool> flags;
  for (const int64_t heads : settings.by_layer("attention.head_count_kv", config)) {
    flags.push_back(heads == 0);
  }
  return flags;
}

void write_layers_with_heads(const ModelConfig& config, GgufMetadata& keys) {
  const auto heads = [&](int layer) {
    return config.layer(layer).mixer == TokenMixer::attention ? config.kv_heads : 0;
  };
  write_by_layer("attention.head_count_kv", config, heads, keys);
}

void check_mamba(const JsonFields& settings, std::string_view activation) {
  if (read_activation(settings, activation) != Activation::silu) {
    fail_unsupported(settings.source(), "Mamba layers with another activation than SiLU");
  }
  for (const char* key : {"time_step_limit", "mamba_dt_limit"}) {
    if (settings.finite_element(key, 0) > 0 ||
        settings.finite_element(key, 1).value_or(1e30) < 1e30) {
      fail_unsupported(settings.source(), "a limit on Mamba's time steps");
    }
  }
}

void read_mamba(const GgufSettings& settings, ModelConfig& config) {
  config.recurrent = read_state_shape(settings, RecurrentShape::Kind::mamba2);
  config.convolution_bias = settings.has_tensor_ending(".ssm_conv1d.bias");
  config.recurrent_bias = settings.has_tensor_ending(".ssm_in.bias");
}

std::vector<TensorRule> mamba_gguf_rules() {
  using Storage = TensorRule::Storage;
  return {{"ssm_in", {"mamba.in_proj_z", "mamba.in_proj_xbc", "mamba.in_proj_dt"}},
          {"ssm_conv1d", {"mamba.conv1d"}, Storage::by_channel},
          {"ssm_dt.bias", {"mamba.dt_bias"}},
          {"ssm_a", {"mamba.decay_rate"}, Storage::by_value},
          {"ssm_d", {"mamba.D"}, Storage::by_value},
          {"ssm_norm", {"mamba.norm"}, Storage::by_key_head},
          {"ssm_out", {"mamba.out_proj"}}};
}

float decay_rate_of(float logarithm) {
  return -std::exp(logarithm);
}

}  // namespace tokenmill
