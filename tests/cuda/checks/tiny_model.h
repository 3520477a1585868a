#pragma once

#include <cmath>

#include "base/solo_batch.h"
#include "formats/random_checkpoint.h"
#include "model/decoder.h"
#include "model/load.h"
#include "support/generations.h"

namespace tokenmill {

/// A dozen products in a row, each wrong by up to 4e-4.
inline constexpr double kModelError = 3e-3;
/// Each is wrong by 0.026 in its weights and as much in its inputs.
inline constexpr double kFp8ModelError = 0.15;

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
  config.delta = {2, 4, 16, 16, 4};
  config.layer_specs = {{.mixer = LayerSpec::Mixer::delta_rule}, {}};
  return config;
}

inline ModelOptions on_gpu(Quantization quantization = Quantization::none, GpuOptions gpu = {}) {
  return {.backend = {.device = Device::cuda, .gpu = gpu}, .quantization = quantization};
}

inline std::unique_ptr<Model> random_model(const ModelConfig& config, const ModelOptions& options,
                                           ThreadPool& pool) {
  return load_decoder(*random_checkpoint(config), "random", options, pool, nullptr);
}

/// A model with one sequence, which it reads in steps of any size.
class SoloRun {
 public:
  static constexpr int kLength = 48;

  SoloRun(const ModelConfig& config, const ModelOptions& options)
      : SoloRun(random_checkpoint(config), options) {}

  SoloRun(std::unique_ptr<Checkpoint> checkpoint, const ModelOptions& options)
      : checkpoint_(std::move(checkpoint)),
        model_(load_decoder(*checkpoint_, "solo", options, pool_, nullptr)),
        batches_(model_->cache_layout(), kLength, kLength),
        tokens_(test_request(1, kLength, 0, model_->config().vocab_size).prompt) {
    model_->reserve({kLength, 1, kLength, batches_.blocks()});
  }

  /// Those of every position that the steps reach, from the sequence's start.
  std::vector<float> logits(const std::vector<int>& steps) {
    std::vector<float> all;
    int done = 0;
    for (const int rows : steps) {
      model_->forward(batches_.next(std::span(tokens_).subspan(done, rows), done, rows));
      const std::span<const float> more = model_->logits(0, rows);
      all.insert(all.end(), more.begin(), more.end());
      done += rows;
    }
    return all;
  }

 private:
  ThreadPool pool_{1};
  std::unique_ptr<Checkpoint> checkpoint_;
  std::unique_ptr<Model> model_;
  SoloBatch batches_;
  std::vector<TokenId> tokens_;
};

}  // namespace tokenmill
