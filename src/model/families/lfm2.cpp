#include <algorithm>
#include <numeric>

#include "base/arithmetic.h"
#include "model/families/family.h"
#include "model/families/recurrent_settings.h"
#include "model/families/sigmoid_routing.h"

namespace tokenmill {
namespace {

void place_convolutions(std::string_view source, int taps, bool has_bias,
                        const std::vector<bool>& convolves, ModelConfig& config) {
  // The channels are independent. Threads and ranks divide them in runs of this many.
  const int run = std::gcd(config.hidden_size, config.hidden_size >= 1024 ? 256 : 32);
  const int runs = config.hidden_size / run;
  config.recurrent = {.key_heads = runs,
                      .value_heads = runs,
                      .value_dim = run,
                      .conv_width = taps,
                      .kind = RecurrentShape::Kind::convolution};
  config.convolution_bias = config.recurrent_bias = has_bias;
  config.qk_norm = true;
  place_recurrent_layers(source, convolves, config);
}

void read_lfm2_layers(const JsonFields& settings, ModelConfig& config) {
  read_llama_shape(settings, config);
  config.norm_epsilon =
      checked_epsilon(settings.source(), "norm_eps", settings.number("norm_eps").value_or(1e-5));
  config.tied_embeddings = settings.boolean("tie_embedding").value_or(config.tied_embeddings);
  const std::vector<int64_t> attending = settings.integers("full_attn_idxs");
  const auto usually = [&](int layer) {
    return settings.has("full_attn_idxs") && std::ranges::count(attending, layer) == 0;
  };
  place_convolutions(settings.source(), read_size(settings, "conv_L_cache", kMaxConvWidth, 3),
                     settings.boolean("conv_bias").value_or(false),
                     read_layer_types(settings, config, {"conv"}, usually), config);
}

void read_lfm2_json(const JsonFields& settings, ModelConfig& config) {
  read_lfm2_layers(settings, config);
  int64_t size =
      read_size(settings, "block_ff_dim", kMaxIntermediateSize, config.intermediate_size);
  if (settings.boolean("block_auto_adjust_ff_dim").value_or(true)) {
    size = 2 * size / 3;
    if (const auto factor = settings.number("block_ffn_dim_multiplier")) {
      checked_range(settings.source(), "block_ffn_dim_multiplier", *factor, 0, 1e3);
      size = round_up<int64_t>(static_cast<int64_t>(*factor * static_cast<double>(size)),
                               read_size(settings, "block_multiple_of", kMaxIntermediateSize, 256));
    }
  }
  config.intermediate_size =
      checked_size(settings.source(), "the MLP's size", size, kMaxIntermediateSize);
}

void read_lfm2_moe_json(const JsonFields& settings, ModelConfig& config) {
  read_lfm2_layers(settings, config);
  read_sigmoid_experts(settings, config);
  make_first_layers_dense(settings.integer("num_dense_layers").value_or(2), config);
}

void read_lfm2_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_llama_shape(with_unlike_layers(settings), config);
  if (settings.integer("attention.sliding_window").value_or(0) != 0) {
    fail_unsupported(settings.source, "a sliding window beside convolutions");
  }
  place_convolutions(settings.source, settings.size("shortconv.l_cache", kMaxConvWidth),
                     settings.has_tensor_ending(".shortconv.conv.bias"),
                     layers_without_heads(settings, config), config);
}

void read_lfm2_moe_gguf(const GgufSettings& settings, ModelConfig& config) {
  read_lfm2_gguf(settings, config);
  read_sigmoid_experts(settings, true, config);
  make_first_layers_dense(settings.integer("leading_dense_block_count").value_or(0), config);
}

void write_lfm2_gguf(const JsonFields& /*settings*/, const ModelConfig& config,
                     GgufMetadata& keys) {
  keys.set_integer("shortconv.l_cache", config.recurrent.conv_width);
  write_layers_with_heads(config, keys);
  if (config.experts.count > 0) write_sigmoid_experts(config, keys);
}

}  // namespace

Family lfm2_family() {
  const std::vector<std::string_view> inputs = {"conv.in_proj_b", "conv.in_proj_c",
                                                "conv.in_proj_x"};
  return {.model_types = {"lfm2"},
          .defaults =
              R"({"num_key_value_heads": 8, "max_position_embeddings": 128000, "rope_theta": 1e6,
                          "tie_word_embeddings": true, "intermediate_size": 12288,
                          "block_ffn_dim_multiplier": 1})",
          .read_json = read_lfm2_json,
          .safetensors = {.rules =
                              {
                                  {"embedding_norm", {"norm"}},
                                  {"operator_norm", {"input_layernorm"}},
                                  {"ffn_norm", {"post_attention_layernorm"}},
                                  {"self_attn.out_proj", {"self_attn.o_proj"}},
                                  {"self_attn.q_layernorm", {"self_attn.q_norm"}},
                                  {"self_attn.k_layernorm", {"self_attn.k_norm"}},
                                  {"conv.in_proj", inputs},
                                  {"conv.conv", {"conv.conv1d"}},
                                  {"feed_forward.w1", {"mlp.gate_proj"}},
                                  {"feed_forward.w3", {"mlp.up_proj"}},
                                  {"feed_forward.w2", {"mlp.down_proj"}},
                              }},
          .gguf_architecture = "lfm2",
          .read_gguf = read_lfm2_gguf,
          .write_gguf = write_lfm2_gguf,
          .gguf = {.rules = {
                       {"token_embd_norm", {"norm"}},
                       {"shortconv.in_proj", inputs},
                       {"shortconv.conv", {"conv.conv1d"}, TensorRule::Storage::by_channel},
                       {"shortconv.out_proj", {"conv.out_proj"}},
                   }}};
}

Family lfm2_moe_family() {
  Family family = lfm2_family();
  family.model_types = {"lfm2_moe"};
  family.defaults =
      R"({"num_key_value_heads": 8, "max_position_embeddings": 128000, "rope_theta": 1e6,
                        "tie_word_embeddings": true, "num_experts": 32, "num_experts_per_tok": 4,
                        "moe_intermediate_size": 1792})";
  family.read_json = read_lfm2_moe_json;
  family.safetensors.fall_back_on({
      {"feed_forward.gate", {"mlp.gate"}},
      {"feed_forward.expert_bias", {"mlp.selection_bias"}},
      {"feed_forward.experts.*.w1", {"mlp.experts.*.gate_proj"}},
      {"feed_forward.experts.*.w3", {"mlp.experts.*.up_proj"}},
      {"feed_forward.experts.*.w2", {"mlp.experts.*.down_proj"}},
      {"feed_forward.experts.gate_up_proj", {"mlp.experts.*.gate_proj", "mlp.experts.*.up_proj"}},
      {"feed_forward.experts.down_proj", {"mlp.experts.*.down_proj"}},
  });
  family.gguf_architecture = "lfm2moe";
  family.read_gguf = read_lfm2_moe_gguf;
  return family;
}

}  // namespace tokenmill
