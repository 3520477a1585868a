#include "model/families/family.h"

namespace tokenmill {
namespace {

void set_gpt2_blocks(ModelConfig& config) {
  config.layer_norm = config.learned_positions = true;
  config.gated_mlp = false;
  config.layer_specs.assign(config.layers, {.rope = LayerSpec::Rope::none});
}

void read_gpt2_json(const JsonFields& settings, ModelConfig& config) {
  config.vocab_size = read_size(settings, "vocab_size", kMaxVocabSize);
  config.hidden_size = read_size(settings, "n_embd", kMaxHiddenSize);
  config.intermediate_size =
      read_size(settings, "n_inner", kMaxIntermediateSize, 4 * config.hidden_size);
  config.layers = read_size(settings, "n_layer", kMaxLayers);
  config.heads = config.kv_heads = read_size(settings, "n_head", kMaxHeads);
  config.head_dim = checked_size(settings.source(), "n_embd / n_head",
                                 config.hidden_size / config.heads, kMaxHeadDim);
  check_heads(settings.source(), config);
  config.max_positions = read_size(settings, "n_positions", kMaxPositions);
  config.norm_epsilon = checked_epsilon(settings.source(), "layer_norm_epsilon",
                                        settings.number("layer_norm_epsilon").value_or(1e-5));
  config.activation = read_activation(settings, "activation_function");
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  if (!settings.boolean("scale_attn_weights").value_or(true)) config.attention_scale = 1;
  for (const char* key : {"scale_attn_by_inverse_layer_idx", "add_cross_attention"}) {
    if (settings.boolean(key).value_or(false)) fail_unsupported(settings.source(), key);
  }
  if (config.quantization) fail_unsupported(settings.source(), "a quantized GPT-2 checkpoint");
  set_gpt2_blocks(config);
}

void read_gpt2_gguf(const GgufSettings& settings, ModelConfig& config) {
  config.layer_norm = true;
  read_dense_shape(settings, config);
  config.activation = Activation::gelu_tanh;
  set_gpt2_blocks(config);
}

}  // namespace

Family gpt2_family() {
  constexpr auto kTransposed = TensorRule::Storage::transposed;
  return {.model_types = {"gpt2"},
          .defaults = R"({"n_positions": 1024, "activation_function": "gelu_new",
                          "tie_word_embeddings": true})",
          .read_json = read_gpt2_json,
          .safetensors = {.rules = {{"wte", {"embed_tokens"}},
                                    {"wpe", {"embed_positions"}},
                                    {"ln_f", {"norm"}},
                                    {"ln_1", {"input_layernorm"}},
                                    {"ln_2", {"post_attention_layernorm"}},
                                    {"attn.c_attn",
                                     {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"},
                                     kTransposed},
                                    {"attn.c_proj", {"self_attn.o_proj"}, kTransposed},
                                    {"mlp.c_fc", {"mlp.up_proj"}, kTransposed},
                                    {"mlp.c_proj", {"mlp.down_proj"}, kTransposed}},
                          .layer_prefix = "h."},
          .gguf_architecture = "gpt2",
          .read_gguf = read_gpt2_gguf,
          .gguf = {.fused_qkv = true}};
}

}  // namespace tokenmill
