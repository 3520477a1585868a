#pragma once

#include <map>
#include <string>

#include "base/batch.h"
#include "support/model_configs.h"

// The layers of the newer families, as their readers in model/families put them together. A
// near tie in a router can send a row to other experts than the reference's, so a changed model may
// need another number of experts; the rows before that one then still match.
namespace tokenmill {

inline ModelConfig tiny_qwen3_5() {
  ModelConfig config = tiny_with_delta_rule();
  config.qk_norm = true;
  config.rope_frequencies = plain_frequencies(2, 1e4F);
  config.experts = {6, 2, 32};
  config.mixture = {.shared_size = 32, .shared_gate = true};
  for (LayerSpec& spec : config.layer_specs) spec.experts = true;
  return config;
}

inline ModelConfig tiny_gpt_oss() {
  ModelConfig config = tiny_with_experts();
  config.qkv_bias = config.output_bias = config.attention_sinks = config.mixture.biases = true;
  config.experts.activation = Activation::clamped_swiglu;
  config.layer_specs[0].window = 10;
  return config;
}

/// Its layers differ in their heads.
inline ModelConfig tiny_gemma4() {
  ModelConfig config = tiny_with_windows();
  config.value_norm = config.layer_scales = true;
  config.attention_softcap = 0;
  config.kv_heads = 1;
  config.head_dim = 80;
  config.layer_specs[0].kv_heads = 2;
  config.layer_specs[0].head_dim = 16;
  config.layer_specs[0].ahead = kAllAhead;
  return config;
}

inline ModelConfig tiny_gemma4_with_layer_embeddings() {
  ModelConfig config = tiny_gemma4();
  config.layer_input_size = 16;
  config.layers = 3;
  config.layer_specs.push_back({.mlp_factor = 2, .kv_source = 1});
  return config;
}

inline ModelConfig tiny_gemma4_with_experts() {
  ModelConfig config = tiny_gemma4();
  config.experts = {.count = 4,
                    .chosen = 2,
                    .intermediate_size = 32,
                    .logit_scale = 0.125F,
                    .activation = Activation::gelu_tanh};
  config.mixture.beside_mlp = config.layer_specs[1].values_from_keys = true;
  for (LayerSpec& spec : config.layer_specs) spec.experts = true;
  return config;
}

inline ModelConfig with_sigmoid_experts_last(ModelConfig config) {
  config.experts = {8, 2, 32, true, ExpertShape::Scoring::sigmoid, 1, 2.5F, 4, 2};
  config.mixture = {.selection_bias = true, .shared_size = 32};
  config.layer_specs.resize(config.layers);
  config.layer_specs.back().experts = true;
  return config;
}

inline ModelConfig tiny_lfm2() {
  ModelConfig config = with_sigmoid_experts_last(tiny_llama());
  config.qk_norm = true;
  config.mixture.shared_size = 0;
  config.recurrent = {2, 2, 0, 32, 3, false, RecurrentShape::Kind::convolution};
  config.layer_specs[0].mixer = TokenMixer::recurrent;
  return config;
}

inline ModelConfig tiny_granite4() {
  ModelConfig config = tiny_with_mamba();
  config.recurrent.key_heads = 1;
  config.rope_frequencies.clear();
  config.residual_scale = 0.5F;
  config.experts = {6, 2, 32};
  config.mixture.shared_size = 32;
  for (LayerSpec& spec : config.layer_specs) spec.experts = true;
  return config;
}

inline ModelConfig tiny_nemotron_h() {
  ModelConfig config = with_sigmoid_experts_last(tiny_with_mamba());
  config.rope_frequencies.clear();
  config.gated_mlp = config.experts.gated = false;
  config.activation = config.experts.activation = Activation::relu_squared;
  config.mixture.latent_size = 32;
  config.layers = 4;
  config.layer_specs = {{.mixer = TokenMixer::recurrent, .feed_forward = false},
                        {.mixer = TokenMixer::none},
                        {.feed_forward = false},
                        {.mixer = TokenMixer::none, .experts = true}};
  return config;
}

inline std::map<std::string, ModelConfig> tiny_families() {
  return {{"qwen3_5", tiny_qwen3_5()},
          {"gpt_oss", tiny_gpt_oss()},
          {"gemma4_layer_embeddings", tiny_gemma4_with_layer_embeddings()},
          {"gemma4_experts", tiny_gemma4_with_experts()},
          {"deepseek", with_sigmoid_experts_last(tiny_with_latent_attention())},
          {"lfm2", tiny_lfm2()},
          {"granite4", tiny_granite4()},
          {"nemotron_h", tiny_nemotron_h()}};
}

}  // namespace tokenmill
