#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <utility>

#include "base/files.h"
#include "model/load.h"
#include "support/temp_dir.h"

namespace tokenmill {

inline constexpr int kTinyVocabSize = 200;

/// A tiny model with random weights that lets a test watch its steps.
class ObservedModel final : public Model {
 public:
  ObservedModel(std::string_view family, ModelOptions options, ThreadPool& pool) {
    const TempDir folder;
    AtomicFile config(folder / "config.json");
    config.write(fmt::format(
        R"({{"model_type": "{}", "vocab_size": {}, "hidden_size": 128, "intermediate_size": 192,
             "num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2,
             "head_dim": 32, "max_position_embeddings": 1024, "rms_norm_eps": 1e-6,
             "rope_theta": 10000, "torch_dtype": "bfloat16"}})",
        family, kTinyVocabSize));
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
  size_t kv_block_bytes() const override { return model_->kv_block_bytes(); }
  size_t workspace_bytes(const ModelLimits& limits) const override {
    return model_->workspace_bytes(limits);
  }
  void reserve(const ModelLimits& limits) override { model_->reserve(limits); }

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

 private:
  std::unique_ptr<Model> model_;
};

}  // namespace tokenmill
