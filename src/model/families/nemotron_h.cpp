#include <algorithm>
#include <map>

#include "base/error.h"
#include "formats/damage.h"
#include "model/families/family.h"
#include "model/families/recurrent_settings.h"
#include "model/families/sigmoid_routing.h"

// Each layer is one of Mamba-2 (M), attention without RoPE (*), an MLP (-) and experts (E).
namespace tokenmill {
namespace {

void place_nemotron_layers(std::string_view source, std::string_view pattern, ModelConfig& config) {
  std::vector<bool> recurrent;
  for (int layer = 0; layer < config.layers; ++layer) {
    const char kind = pattern[layer];
    const bool mixes = kind == 'M' || kind == '*';
    if (!mixes && kind != '-' && kind != 'E') {
      fail_unsupported(source, quoted_name(pattern.substr(layer, 1)) + " layers");
    }
    config.layer_specs[layer] = {.mixer = mixes ? TokenMixer::attention : TokenMixer::none,
                                 .experts = kind == 'E',
                                 .feed_forward = !mixes};
    recurrent.push_back(kind == 'M');
  }
  place_recurrent_layers(source, recurrent, config);
}

std::string read_layer_pattern(const JsonFields& settings) {
  static const std::map<std::string_view, char> kLetters = {
      {"mamba", 'M'},     {"linear_attention", 'M'},
      {"attention", '*'}, {"full_attention", '*'},
      {"mlp", '-'},       {"moe", 'E'}};
  std::string pattern;
  for (const std::string& type : settings.strings("layers_block_type")) {
    if (!kLetters.contains(type))
      fail_unsupported(settings.source(), quoted_name(type) + " layers");
    pattern += kLetters.at(type);
  }
  return pattern.empty() ? settings.string("hybrid_override_pattern").value_or("ME*-") : pattern;
}

void read_nemotron_json(const JsonFields& given, ModelConfig& config) {
  const std::string pattern = read_layer_pattern(given);
  const JsonFields settings =
      given.with_defaults(fmt::format(R"({{"num_hidden_layers": {}}})", pattern.size()));
  read_dense_shape(settings, config);
  check_layer_count(settings.source(), "the pattern of layers", pattern.size(), config);
  config.norm_epsilon = checked_epsilon(settings.source(), "layer_norm_epsilon",
                                        settings.number("layer_norm_epsilon").value_or(1e-5));
  config.activation = read_activation(settings, "mlp_hidden_act");
  config.gated_mlp = false;
  config.mlp_bias = settings.boolean("mlp_bias").value_or(false);
  check_mamba(settings, "mamba_hidden_act");
  const auto size = [&](const char* older, const char* key, int limit) {
    return read_size(settings, settings.has(older) ? older : key, limit);
  };
  config.recurrent = {.key_heads = size("mamba_n_groups", "n_groups", kMaxHeads),
                      .value_heads = read_size(settings, "mamba_num_heads", kMaxHeads),
                      .key_dim = read_size(settings, "ssm_state_size", kMaxHeadDim),
                      .value_dim = read_size(settings, "mamba_head_dim", kMaxHeadDim),
                      .conv_width = size("mamba_d_conv", "conv_kernel", kMaxConvWidth),
                      .kind = RecurrentShape::Kind::mamba2};
  config.convolution_bias = settings.boolean("mamba_conv_bias")
                                .value_or(settings.boolean("use_conv_bias").value_or(true));
  config.recurrent_bias = settings.boolean("use_bias").value_or(false);
  if (pattern.find('E') != std::string::npos) {
    if (config.mlp_bias) fail_unsupported(settings.source(), "mlp_bias beside experts");
    read_sigmoid_experts(settings, config);
    config.mixture.shared_size =
        read_size(settings, "moe_shared_expert_intermediate_size", kMaxIntermediateSize);
    if (settings.has("moe_latent_size")) {
      config.mixture.latent_size = read_size(settings, "moe_latent_size", kMaxHiddenSize);
    }
    if (pattern.find('-') == std::string::npos)
      config.intermediate_size = config.experts.intermediate_size;
  }
  place_nemotron_layers(settings.source(), pattern, config);
}

void read_nemotron_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_dense_shape(with_unlike_layers(settings), config);
  config.activation = Activation::relu_squared;
  config.gated_mlp = false;
  read_mamba(settings, config);
  const bool has_experts = settings.integer("expert_count").value_or(0) != 0;
  if (has_experts) {
    read_sigmoid_experts(settings, false, config);
    config.mixture.shared_size =
        settings.size("expert_shared_feed_forward_length", kMaxIntermediateSize);
    if (settings.integer("moe_latent_size").value_or(0) != 0) {
      config.mixture.latent_size = settings.size("moe_latent_size", kMaxHiddenSize);
    }
  }
  const std::vector<bool> headless = layers_without_heads(settings, config);
  const std::vector<int64_t> widths = settings.by_layer("feed_forward_length", config);
  std::string pattern(config.layers, has_experts ? 'E' : '-');
  for (int layer = 0; layer < config.layers; ++layer) {
    if (widths[layer] == 0) pattern[layer] = headless[layer] ? 'M' : '*';
  }
  place_nemotron_layers(settings.source, pattern, config);
}

void write_nemotron_gguf(const JsonFields& /*settings*/, const ModelConfig& config,
                         GgufMetadata& keys) {
  write_state_shape(config.recurrent, keys);
  write_layers_with_heads(config, keys);
  const auto width = [&](int layer) {
    return config.layer(layer).feed_forward ? config.intermediate_size : 0;
  };
  write_by_layer("feed_forward_length", config, width, keys);
  keys.set_number("attention.layer_norm_epsilon", config.norm_epsilon);
  if (config.experts.count == 0) return;
  write_sigmoid_experts(config, keys);
  keys.set_integer("moe_latent_size", config.mixture.latent_size);
}

TensorLayout nemotron_safetensors() {
  return {.rules = {
              {"embeddings", {"embed_tokens"}},
              {"norm_f", {"norm"}},
              {"norm", {"input_layernorm"}},
              {"mixer.q_proj", {"self_attn.q_proj"}},
              {"mixer.k_proj", {"self_attn.k_proj"}},
              {"mixer.v_proj", {"self_attn.v_proj"}},
              {"mixer.o_proj", {"self_attn.o_proj"}},
              {"mixer.in_proj", {"mamba.in_proj_z", "mamba.in_proj_xbc", "mamba.in_proj_dt"}},
              {"mixer.conv1d", {"mamba.conv1d"}},
              {"mixer.dt_bias", {"mamba.dt_bias"}},
              {.stored = "mixer.A_log", .parts = {"mamba.decay_rate"}, .convert = decay_rate_of},
              {"mixer.D", {"mamba.D"}},
              {"mixer.norm", {"mamba.norm"}},
              {"mixer.out_proj", {"mamba.out_proj"}},
              {"mixer.up_proj", {"mlp.up_proj"}},
              {"mixer.down_proj", {"mlp.down_proj"}},
              {"mixer.gate", {"mlp.gate"}},
              {"mixer.gate.e_score_correction_bias", {"mlp.selection_bias"}},
              {"mixer.fc1_latent_proj", {"mlp.to_latent"}},
              {"mixer.fc2_latent_proj", {"mlp.from_latent"}},
              {"mixer.shared_experts.up_proj", {"mlp.shared_expert.up_proj"}},
              {"mixer.shared_experts.down_proj", {"mlp.shared_expert.down_proj"}},
              {"mixer.experts.*.up_proj", {"mlp.experts.*.up_proj"}},
              {"mixer.experts.*.down_proj", {"mlp.experts.*.down_proj"}},
              {"mixer.experts.up_proj", {"mlp.experts.*.up_proj"}},
              {"mixer.experts.down_proj", {"mlp.experts.*.down_proj"}},
          }};
}

}  // namespace

Family nemotron_h_family() {
  TensorLayout gguf{.rules = mamba_gguf_rules(), .interleaved_rotary = true};
  gguf.fall_back_on(
      {{"ffn_latent_down", {"mlp.to_latent"}}, {"ffn_latent_up", {"mlp.from_latent"}}});
  return {
      .model_types = {"nemotron_h"},
      .defaults = R"({"num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 4096,
                          "mlp_hidden_act": "relu2", "ssm_state_size": 128, "mamba_num_heads": 128,
                          "mamba_head_dim": 64, "n_groups": 8, "conv_kernel": 4, "num_experts": 8,
                          "num_experts_per_tok": 2, "moe_intermediate_size": 7688,
                          "moe_shared_expert_intermediate_size": 7688})",
      .read_json = read_nemotron_json,
      .safetensors = nemotron_safetensors(),
      .gguf_architecture = "nemotron_h",
      .read_gguf = read_nemotron_gguf,
      .write_gguf = write_nemotron_gguf,
      .gguf = std::move(gguf),
      .choose_gguf_architecture = [](const ModelConfig& config) -> std::string_view {
        return config.experts.count > 0 ? "nemotron_h_moe" : "nemotron_h";
      }};
}

/// Only GGUF tells it apart.
Family nemotron_h_moe_family() {
  Family family = nemotron_h_family();
  family.gguf_architecture = "nemotron_h_moe";
  return family;
}

}  // namespace tokenmill
