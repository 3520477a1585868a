#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/token.h"

namespace tokenmill {

class Adapter;
class Grammar;
class SharedImage;
struct ReasoningBudget;

inline constexpr int kMaxLogprobs = 20;
inline constexpr int kMaxCacheSaltBytes = 1024;

/// The fields mean what they mean in vLLM.
struct SamplingParams {
  float temperature = 1;  ///< 0 is greedy.
  int top_k = 0;          ///< 0 or -1 keeps every token.
  float top_p = 1;
  float min_p = 0;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  float repetition_penalty = 1;
  std::vector<std::pair<TokenId, float>> logit_bias;
  std::optional<uint64_t> seed;

  std::optional<int> max_tokens;  ///< Default: to the end of the context. 0 only reads the prompt.
  int min_tokens = 0;
  bool ignore_eos = false;
  std::vector<TokenId> stop_token_ids;
  std::shared_ptr<const ReasoningBudget> reasoning_budget;  ///< May be null.

  std::optional<int> logprobs;         ///< Report each output token and this many alternatives.
  std::optional<int> prompt_logprobs;  ///< The same for the prompt, from its second token on.
};

/// An image in a prompt.
struct PromptImage {
  struct Run {
    int first;
    int count;
  };

  std::shared_ptr<SharedImage> image;
  std::vector<Run> runs;  ///< The positions that take its rows, in order.
};

/// One sequence to generate. A request for n choices is n of these with one seed.
struct Request {
  std::vector<TokenId> prompt;
  SamplingParams sampling;
  int choice = 0;          ///< Keys the random draws, with the seed and the position.
  int priority = 0;        ///< Lower runs sooner, among the requests of one tenant.
  uint64_t tenant = 0;     ///< Tenants share the engine fairly.
  std::string cache_salt;  ///< Requests share cached prefixes only under the same salt.
  /// What the output must match, or null. It decides where a stop token may come, and once it
  /// allows nothing else, one comes despite `min_tokens` and `ignore_eos`.
  std::shared_ptr<const Grammar> grammar;
  std::vector<PromptImage> images;         ///< In order.
  std::shared_ptr<const Adapter> adapter;  ///< From Runtime::load_adapter(), or null.
};

}  // namespace tokenmill
