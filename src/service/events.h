// What the service answers, in no API's spelling.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/generation.h"
#include "text/reply/reply_parser.h"

namespace tokenmill {

struct PreparedCompletion;

struct TokenUsage {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t output = 0;
  int64_t reasoning = 0;  ///< Of the output.
};

/// Comes once, first: the model that answers, and the request as it was read.
struct Started {
  std::shared_ptr<const PreparedCompletion> request;
};

using StopReason = std::variant<std::monostate, std::string, TokenId>;

/// What one token adds to a choice, so the events do not depend on how fast they are read.
struct Delta {
  int choice = 0;      ///< Counted through all prompts.
  bool first = false;  ///< Of its choice. It has the echo and `prompt_scores`.
  ReplyDelta parts;    ///< Content, reasoning and tool calls.
  std::vector<ScoredToken> prompt_scores;
  std::optional<ScoredToken> token;  ///< Empty if the choice ends without one.
  std::optional<FinishReason> finish;
  StopReason stop_reason;
  bool made_calls = false;
  TokenUsage usage;  ///< Of the whole request so far.
};

/// A failure is thrown, as ApiError or UsageError.
using Event = std::variant<Started, Delta>;

/// "stop" and "length" as OpenAI spells them; "abort" and "error" as vLLM does.
inline const char* finish_reason_name(FinishReason reason) {
  constexpr std::array kNames = {"stop", "length", "abort", "error"};
  return kNames.at(static_cast<size_t>(reason));
}

}  // namespace tokenmill
