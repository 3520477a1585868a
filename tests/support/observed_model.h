#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/files.h"
#include "model/load.h"
#include "support/temp_dir.h"

namespace tokenmill {

inline constexpr int kTinyVocabSize = 200;

/// Windows are shorter than the tests' prompts, and no multiple of a block.
inline std::string tiny_config(std::string_view family) {
  if (family == "gpt2") {
    return fmt::format(R"({{"model_type": "gpt2", "vocab_size": {}, "n_embd": 128, "n_layer": 2,
                            "n_head": 4, "n_positions": 1024, "layer_norm_epsilon": 1e-5,
                            "activation_function": "gelu_new", "torch_dtype": "bfloat16"}})",
                       kTinyVocabSize);
  }
  std::string_view own = R"("num_hidden_layers": 2)";
  if (family == "mistral") {
    own = R"("num_hidden_layers": 2, "sliding_window": 70)";
  } else if (family == "gemma3_text") {
    own = R"("num_hidden_layers": 3, "sliding_window": 40, "query_pre_attn_scalar": 32,
             "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])";
  } else if (family == "qwen3_moe") {
    own = R"("num_hidden_layers": 2, "num_experts": 6, "num_experts_per_tok": 2,
             "moe_intermediate_size": 64, "norm_topk_prob": true)";
  } else if (family == "qwen3_5_text") {
    own = R"("num_hidden_layers": 3, "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4,
             "layer_types": ["linear_attention", "full_attention", "linear_attention"],
             "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 32,
             "linear_value_head_dim": 32)";
  }
  if (family == "gemma4_text") {
    own = R"("num_hidden_layers": 4, "sliding_window": 40, "global_head_dim": 64,
             "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
             "attention_k_eq_v": true, "num_global_key_value_heads": 1, "num_kv_shared_layers": 2,
             "use_double_wide_mlp": true, "hidden_size_per_layer_input": 32)";
  } else if (family == "gpt_oss") {
    own =
        R"("num_hidden_layers": 2, "sliding_window": 40, "num_experts": 4, "num_experts_per_tok": 2,
             "rope_parameters": {})";
  } else if (family == "deepseek_v3") {
    own = R"("num_hidden_layers": 2, "kv_lora_rank": 64, "q_lora_rank": 32, "qk_rope_head_dim": 16,
             "qk_nope_head_dim": 32, "v_head_dim": 32, "first_k_dense_replace": 1, "num_experts": 8,
             "num_experts_per_tok": 2, "n_group": 2, "topk_group": 1, "moe_intermediate_size": 64)";
  } else if (family == "nemotron_h") {
    own = R"("hybrid_override_pattern": "M*EM-", "mamba_num_heads": 4, "mamba_head_dim": 32,
             "n_groups": 2, "ssm_state_size": 16, "num_experts": 4, "moe_intermediate_size": 64,
             "moe_shared_expert_intermediate_size": 64, "moe_latent_size": 32)";
  } else if (family == "lfm2") {
    own = R"("num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"],
             "block_multiple_of": 32)";
  }
  return fmt::format(
      R"({{"model_type": "{}", "vocab_size": {}, "hidden_size": 128, "intermediate_size": 192,
           "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 32,
           "max_position_embeddings": 1024, "rms_norm_eps": 1e-6, "rope_theta": 10000,
           "torch_dtype": "bfloat16", {}}})",
      family, kTinyVocabSize, own);
}

/// A tiny model with random weights that lets a test watch its steps.
class ObservedModel final : public Model {
 public:
  ObservedModel(std::string_view family, ModelOptions options, ThreadPool& pool) {
    const TempDir folder;
    AtomicFile config(folder / "config.json");
    config.write(tiny_config(family));
    config.commit();
    options.random_weights = true;
    model_ = load_model(folder.path(), options, pool);
  }

  std::function<void(const Batch&)> on_step;
  /// Gets an index into the last batch's `logit_rows`, and that row's logits.
  std::function<void(int, std::span<const float>)> on_logits;

  const ModelConfig& config() const override { return model_->config(); }
  size_t weight_bytes() const override { return model_->weight_bytes(); }
  CacheLayout cache_layout() const override { return model_->cache_layout(); }
  size_t free_bytes() const override { return model_->free_bytes(); }
  size_t kv_block_bytes() const override { return model_->kv_block_bytes(); }
  size_t workspace_bytes(const ModelLimits& limits) const override {
    return model_->workspace_bytes(limits);
  }
  void reserve(const ModelLimits& limits) override { model_->reserve(limits); }
  std::string identity() const override { return model_->identity(); }
  std::vector<std::span<std::byte>> block_memory() const override { return model_->block_memory(); }
  bool takes_branches() const override { return model_->takes_branches(); }
  bool takes_adapters() const override { return model_->takes_adapters(); }
  void synchronize() override { model_->synchronize(); }

  void forward(const Batch& batch) override {
    if (on_step) on_step(batch);
    model_->forward(batch);
  }

  std::span<float> logits(int first, int count) override {
    const std::span<float> rows = model_->logits(first, count);
    for (int i = 0; on_logits && i < count; ++i) {
      on_logits(first + i, rows.subspan(i * kTinyVocabSize, kTinyVocabSize));
    }
    return rows;
  }

  std::span<float> hidden_rows(int first, int count) override {
    return model_->hidden_rows(first, count);
  }

 private:
  std::unique_ptr<Model> model_;
};

}  // namespace tokenmill
