// Reads the requests of the OpenAI API. It needs no model.
#pragma once

#include <array>
#include <memory>

#include "api/fields.h"
#include "service/request.h"

namespace tokenmill {

inline constexpr int kMaxChoices = 128;
inline constexpr int kMaxSequencesPerRequest = 1024;
/// For logit_bias and stop_token_ids, of which every sequence gets a copy.
inline constexpr size_t kMaxTokensInField = 4096;
inline constexpr int kDefaultCompletionTokens = 16;

/// Fields that turn a model's reasoning on or off, as Ollama and Qwen's API spell them.
inline constexpr std::array<std::string_view, 2> kThinkingSwitches = {"think", "enable_thinking"};

/// How a request wants its reply written.
struct ReplyOptions {
  bool include_reasoning = true;
  bool return_token_ids = false;
  bool tokens_as_ids = false;
  bool stream = false;
  bool include_usage = false;
  bool continuous_usage = false;
};

struct ParsedCompletion {
  CompletionRequest request;
  ReplyOptions reply;
  std::vector<std::string> ignored_fields;
};

/// Throws UsageError or a 400.
ParsedCompletion parse_completion(const std::shared_ptr<const Json>& body, bool chat);

/// The conversation in `body`, which `fields` reads.
ChatInput read_chat(const std::shared_ptr<const Json>& body, Fields& fields);

/// Throws a 400 for any field that asks for an answer this server cannot give.
void refuse_unsupported(Fields& fields, bool chat);

/// Reads the fields that constrain the output or offer tools into `params.reply`. Throws a 400.
void read_reply_fields(Fields& fields, bool chat, CompletionParams& params);

}  // namespace tokenmill
