// What sentence-transformers' files say of a model, beyond its transformer.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/token.h"

namespace tokenmill {

enum class PoolingMode : uint8_t { cls, max, mean, mean_sqrt_length, weighted_mean, last_token };

enum class HeadActivation : uint8_t { identity, sigmoid, tanh, relu, gelu, silu };

/// A module that works on the pooled vector.
struct HeadModule {
  enum class Kind : uint8_t { dense, layer_norm, normalize };

  Kind kind;
  std::filesystem::path folder;
};

/// A causal model's score: the logit of one token, less that of another.
struct ScoreTokens {
  TokenId yes;
  std::optional<TokenId> no;
};

struct PoolingConfig {
  bool reranks = false;
  bool is_decoder = false;
  int labels = 0;  ///< Of the checkpoint's classifier, if it has one.

  std::vector<PoolingMode> modes;  ///< Their results are joined. Empty if a classifier pools.
  bool pools_prompt = true;
  std::vector<HeadModule> modules;  ///< Without a closing Normalize.
  bool normalizes = false;
  std::optional<int> dimensions;  ///< Embeddings are cut to so many, after all else.
  std::optional<ScoreTokens> score_tokens;
  HeadActivation score_activation = HeadActivation::sigmoid;

  std::optional<int> max_tokens;
  bool lowercases = false;
  bool renders_messages = false;  ///< Inputs go through the chat template.
  std::map<std::string, std::string> prompts;
  std::string default_prompt;
};

/// For a model that embeds or reranks. Fails, naming it, for a module or setting that is not
/// supported.
PoolingConfig read_pooling_config(const std::filesystem::path& model);

/// The activation that a PyTorch class such as "torch.nn.modules.activation.Tanh" computes.
HeadActivation activation_named(const std::string& source, const std::string& name);

/// The files of a model folder that the configuration and its modules' weights come from.
std::vector<std::filesystem::path> pooling_files(const std::filesystem::path& model);

}  // namespace tokenmill
