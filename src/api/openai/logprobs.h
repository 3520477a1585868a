#pragma once

#include <span>
#include <string>

#include "api/json_writer.h"
#include "engine/generation.h"
#include "service/request.h"

namespace tokenmill {

/// A token's text, or `bytes:\xe2\x80` if it is not whole characters.
std::string spell_token(const Tokenizer& tokenizer, TokenId token);

/// Gathers one choice's log-probabilities as JSON, in the shape of its route.
class LogprobList {
 public:
  /// Both must outlive the list.
  LogprobList(const Tokenizer& tokenizer, const CompletionParams& params,
              bool tokens_as_ids = false)
      : tokenizer_(&tokenizer), params_(&params), tokens_as_ids_(tokens_as_ids) {}

  /// An echoed prompt, which reads as `text`. `scores` start at its second token.
  void add_prompt(TokenId first, std::span<const ScoredToken> scores, std::string_view text);

  void add_output(const ScoredToken& token);

  /// In a chat's shape, whatever the route, for flush_entries().
  void add_entry(const ScoredToken& token);
  void flush_entries(JsonWriter& json);

  size_t bytes() const {
    return names_.size() + offsets_.size() + scores_.size() + alternatives_.size();
  }

  /// Writes what was added since the last call.
  void flush(JsonWriter& json);

 private:
  std::string name(TokenId token) const;
  void add_name(TokenId token, std::string_view text);
  void add_score(const ScoredToken& token);
  void write_chat_fields(JsonWriter& json, TokenId token, float logprob) const;

  const Tokenizer* tokenizer_;
  const CompletionParams* params_;
  bool tokens_as_ids_;
  size_t characters_ = 0;

  // Array elements with commas between them. A chat uses only `scores_`.
  std::string names_;
  std::string offsets_;
  std::string scores_;
  std::string alternatives_;
};

}  // namespace tokenmill
