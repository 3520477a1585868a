// Reads the requests of the OpenAI API. It needs no model.
#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/request.h"
#include "engine/text_stream.h"
#include "server/fields.h"
#include "text/reply/plan.h"

namespace tokenmill {

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxSequencesPerRequest = 1024;
inline constexpr size_t kMaxStopStrings = 64;
inline constexpr size_t kMaxStopBytes = 1024;
/// For logit_bias and stop_token_ids, of which every sequence gets a copy.
inline constexpr size_t kMaxListedTokens = 4096;

/// Tokens and alternatives. An unstreamed reply is held whole.
inline constexpr size_t kMaxReplyEntries = 4'000'000;

using PromptInput = std::variant<std::string, std::vector<TokenId>>;

/// A request for a completion or a chat completion.
struct CompletionParams {
  bool chat = false;
  SamplingParams sampling;
  TextOptions text;
  std::vector<PromptInput> prompts;  ///< None for a chat, whose template reads the request itself.
  bool add_special_tokens = true;
  std::optional<int> truncate_prompt_tokens;  ///< -1 keeps what fits.
  bool truncation_keeps_start = false;
  bool max_tokens_given = false;
  int n = 1;
  int priority = 0;
  std::string cache_salt;

  ReplyPlan reply;               ///< ReplyFormats::fit() adds what depends on the model.
  std::string constraint_field;  ///< The field that `reply.content` came from.
  bool include_reasoning = true;

  bool echo = false;
  bool return_token_ids = false;
  bool tokens_as_ids = false;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
};

/// Throws UsageError or a 400.
CompletionParams read_completion(Fields& fields, bool chat, const SamplingParams& defaults);

}  // namespace tokenmill
