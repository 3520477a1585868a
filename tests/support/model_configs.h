#pragma once

#include <cmath>

#include "model/config.h"

namespace tokenmill {

inline std::vector<float> plain_frequencies(int pairs, float base) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(base, -static_cast<float>(i) / pairs);
  return frequencies;
}

inline ModelConfig llama_8b() {
  return {.architecture = "llama",
          .vocab_size = 128256,
          .hidden_size = 4096,
          .intermediate_size = 14336,
          .layers = 32,
          .heads = 32,
          .kv_heads = 8,
          .head_dim = 128,
          .max_positions = 131072,
          .norm_epsilon = 1e-5F,
          .rope_frequencies = plain_frequencies(64, 5e5F)};
}

inline ModelConfig tiny_llama() {
  return {.architecture = "llama",
          .vocab_size = 100,
          .hidden_size = 64,
          .intermediate_size = 96,
          .layers = 2,
          .heads = 4,
          .kv_heads = 2,
          .head_dim = 16,
          .max_positions = 256,
          .norm_epsilon = 1e-5F,
          .rope_frequencies = plain_frequencies(8, 1e4F)};
}

inline ModelConfig tiny_with_windows() {
  ModelConfig config = tiny_llama();
  config.tied_embeddings = config.qk_norm = config.post_norms = true;
  config.activation = Activation::gelu_tanh;
  config.embedding_scale = 8;
  config.attention_softcap = 3;
  config.logit_softcap = 2;
  config.layer_specs = {{.window = 10, .rope = LayerSpec::Rope::local}, {}};
  config.local_rope_frequencies = plain_frequencies(8, 100);
  return config;
}

inline ModelConfig tiny_with_positions() {
  ModelConfig config = tiny_llama();
  config.qkv_bias = config.output_bias = config.mlp_bias = true;
  config.layer_norm = config.learned_positions = true;
  config.gated_mlp = false;
  config.activation = Activation::gelu_tanh;
  config.rope_frequencies.clear();
  return config;
}

inline ModelConfig tiny_with_experts() {
  ModelConfig config = tiny_llama();
  config.experts = {6, 2, 32};
  config.layer_specs = {{.experts = true}, {.experts = true}};
  return config;
}

inline ModelConfig tiny_with_delta_rule() {
  ModelConfig config = tiny_llama();
  config.attention_gate = true;
  config.recurrent = {2, 4, 16, 16, 4};
  config.layer_specs = {{.mixer = TokenMixer::recurrent}, {}};
  return config;
}

/// Gemma 4's smaller models, without their shared keys and values.
inline ModelConfig tiny_with_layer_embeddings() {
  ModelConfig config = tiny_with_windows();
  config.value_norm = config.layer_scales = config.attention_sinks = true;
  config.layer_input_size = 16;
  config.layer_specs[0].head_dim = 32;
  config.layer_specs[0].kv_heads = 4;
  config.layer_specs[1].values_from_keys = true;
  return config;
}

inline ModelConfig tiny_with_shared_kv() {
  ModelConfig config = tiny_llama();
  config.qk_norm = true;
  config.layer_specs = {{}, {.kv_source = 0}};
  return config;
}

inline ModelConfig tiny_with_latent_attention() {
  ModelConfig config = tiny_llama();
  config.latent = {.rank = 32, .query_rank = 24, .key_dim = 8, .value_dim = 16};
  config.kv_heads = 1;
  config.head_dim = 48;
  return config;
}

inline ModelConfig tiny_with_every_part_of_a_mixture() {
  ModelConfig config = tiny_with_experts();
  config.experts.scoring = ExpertShape::Scoring::sigmoid;
  config.experts.activation = Activation::clamped_swiglu;
  config.mixture = {true, true, 32, 64, true, true};
  return config;
}

inline ModelConfig tiny_with_mamba() {
  ModelConfig config = tiny_llama();
  config.recurrent = {2, 4, 16, 16, 4, false, RecurrentShape::Kind::mamba2};
  config.convolution_bias = true;
  config.layer_specs = {{.mixer = TokenMixer::recurrent}, {}};
  return config;
}

}  // namespace tokenmill
