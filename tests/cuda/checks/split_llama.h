#pragma once

#include "base/error.h"
#include "base/log.h"
#include "cuda/checks/tiny_model.h"
#include "engine/engine.h"
#include "support/temp_dir.h"
#include "support/write_file.h"

namespace tokenmill {

/// A tiny Llama on several GPUs, behind an engine. Three ranks get unequal shares of it.
class SplitLlama {
 public:
  SplitLlama(ParallelSizes sizes, int sequences, int layers = 2) {
    set_log_level(LogLevel::warning);
    write_file(folder_ / "config.json",
               R"({"model_type": "llama", "vocab_size": 130, "hidden_size": 64, "head_dim": 16,
                   "num_attention_heads": 8, "num_key_value_heads": 4, "intermediate_size": 128,
                   "max_position_embeddings": 64, "num_hidden_layers": )" +
                   std::to_string(layers) + "}");
    model_ = load_model(
        folder_.path(),
        {.backend = {.device = Device::cuda}, .random_weights = true, .parallel = sizes}, pool_);
    engine_.emplace(*model_, pool_,
                    EngineOptions{.max_num_seqs = sequences,
                                  .max_num_batched_tokens = 7 * sequences,
                                  .speculation = {.enabled = false}},
                    std::vector<TokenId>());
  }

  Engine& engine() { return *engine_; }

  /// The greedy tokens of three requests, and their logprobs.
  std::pair<std::vector<TokenId>, std::vector<float>> answers() {
    std::vector<Request> requests;
    for (const int length : {11, 1, 4}) {
      requests.emplace_back(test_request(length, length, 5, 130)).sampling.logprobs = 0;
    }
    std::pair<std::vector<TokenId>, std::vector<float>> all;
    for (const auto& generation : engine_->submit_all(requests)) {
      const GenerationUpdate update = collect(*generation);
      if (update.finish == FinishReason::error) throw Error(update.error);
      for (const ScoredToken& scored : update.tokens) {
        all.first.push_back(scored.token);
        all.second.push_back(scored.logprob);
      }
    }
    return all;
  }

 private:
  TempDir folder_;
  ThreadPool pool_{1};
  std::unique_ptr<Model> model_;
  std::optional<Engine> engine_;
};

}  // namespace tokenmill
