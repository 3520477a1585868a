#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "base/token.h"

namespace tokenmill {

/// How a model's publisher wants it sampled: defaults for what a request leaves out.
struct GenerationConfig {
  std::vector<TokenId> eos_tokens;         ///< Any of them ends a turn. No repeats.
  std::vector<TokenId> suppressed_tokens;  ///< Never generated.
  std::optional<float> temperature;
  std::optional<int> top_k;  ///< 0 keeps every token.
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

/// From a model folder (generation_config.json, if any, and config.json), a config.json or a GGUF
/// file. As in vLLM, the sampling values apply whatever `do_sample` says.
GenerationConfig read_generation_config(const std::filesystem::path& path);

}  // namespace tokenmill
