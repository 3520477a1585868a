#pragma once

#include <gtest/gtest.h>

#include "cuda/checks/tiny_model.h"
#include "engine/engine.h"

namespace tokenmill {

/// A random model in an engine of its own.
struct ServedModel {
  ServedModel(const ModelConfig& config, EngineOptions options, Device device = Device::cuda)
      : model(random_model(config, {.backend = {device}}, pool)) {
    options.max_model_len = 64;
    options.kv_cache_bytes = 160 * model->kv_block_bytes();
    engine.emplace(*model, pool, options, std::vector<TokenId>());
  }

  /// To the last of the requests, which all run together.
  GenerationUpdate answer(const std::vector<Request>& requests) {
    GenerationUpdate last;
    for (const auto& each : engine->submit_all(requests)) last = collect(*each);
    return last;
  }

  ThreadPool pool{1};
  std::unique_ptr<Model> model;
  std::optional<Engine> engine;
};

inline std::vector<float> logprobs_of(const GenerationUpdate& answer) {
  EXPECT_EQ(answer.finish, FinishReason::length) << answer.error;
  std::vector<float> values;
  values.reserve(answer.tokens.size());
  for (const ScoredToken& token : answer.tokens) values.push_back(token.logprob);
  return values;
}

}  // namespace tokenmill
