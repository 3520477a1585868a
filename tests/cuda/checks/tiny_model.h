#pragma once

#include "base/solo_batch.h"
#include "model/checkpoint/random_checkpoint.h"
#include "model/decoder.h"
#include "model/load.h"
#include "support/generations.h"
#include "support/model_configs.h"

namespace tokenmill {

/// A dozen products in a row, each wrong by up to 4e-4.
inline constexpr double kModelError = 3e-3;
/// Each is wrong by 0.026 in its weights and as much in its inputs.
inline constexpr double kFp8ModelError = 0.15;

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
