#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <variant>

#include "server/logprobs.h"
#include "server/protocol.h"
#include "text/reply/reply_parser.h"

namespace tokenmill {

struct TokenUsage {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t output = 0;
};

/// The part of a choice that has not been sent yet. Writing it empties it.
struct ChoiceOutput {
  int index = 0;
  ReplyDelta parts;  ///< A completion's text is the content.
  std::span<const TokenId> prompt_ids;
  std::vector<TokenId> token_ids;
  std::optional<LogprobList> logprobs;
  std::optional<FinishReason> finish;
  std::variant<std::monostate, std::string, TokenId> stop_reason;
  bool made_calls = false;
  uint64_t call_seed = 0;  ///< Makes the ids of tool calls.
  bool role_sent = false;

  size_t bytes() const;
};

/// "stop" and "length" as OpenAI spells them; "abort" and "error" as vLLM does.
const char* finish_reason_name(FinishReason reason);

/// Writes the JSON of a completion or chat completion, whole or as events.
class ReplyWriter {
 public:
  /// `params` must outlive the writer.
  ReplyWriter(const CompletionParams& params, std::string_view request_id, std::string_view model);

  /// Appends a choice as JSON. whole_reply() takes one such text per choice.
  void write_choice(std::string& out, ChoiceOutput& choice) const;
  std::string whole_reply(std::span<const std::string> choices, const TokenUsage& usage) const;

  void write_event(std::string& out, ChoiceOutput& choice, const TokenUsage& usage) const;
  void write_last_events(std::string& out, const TokenUsage& usage) const;

 private:
  void write_message(JsonWriter& json, ChoiceOutput& choice) const;
  void write_call(JsonWriter& json, const CallDelta& call, uint64_t seed) const;

  const CompletionParams& params_;
  std::string opening_;  ///< Every object's text, up to its first choice.
};

}  // namespace tokenmill
