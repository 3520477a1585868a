#include "api/openai/logprobs.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/sampler.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

size_t count_characters(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return !is_utf8_continuation(c); });
}

}  // namespace

std::string spell_token(const Tokenizer& tokenizer, TokenId token) {
  const std::string_view bytes = tokenizer.token_bytes(token);
  if (is_valid_utf8(bytes)) return std::string(bytes);
  std::string spelling = "bytes:";
  for (const char c : bytes) spelling += fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
  return spelling;
}

std::string LogprobList::name(TokenId token) const {
  if (tokens_as_ids_) return fmt::format("token_id:{}", token);
  return spell_token(*tokenizer_, token);
}

void LogprobList::add_prompt(TokenId first, std::span<const ScoredToken> scores,
                             std::string_view text) {
  std::string_view rest = text;
  const auto add = [&](TokenId token) {
    // The tokenizer may have added what the text lacks: a BOS, or a space in front.
    std::string_view bytes = tokenizer_->token_bytes(token);
    if (!rest.starts_with(bytes) && tokenizer_->is_special(token)) bytes = {};
    if (!rest.starts_with(bytes) && bytes.starts_with(' ')) bytes.remove_prefix(1);
    bytes = rest.substr(0, bytes.size());
    rest.remove_prefix(bytes.size());
    add_name(token, bytes);
  };
  add(first);
  JsonWriter(scores_).null();
  JsonWriter(alternatives_).null();
  for (const ScoredToken& token : scores) {
    add(token.token);
    add_score(token);
  }
  characters_ = count_characters(text);
}

void LogprobList::add_output(const ScoredToken& token) {
  if (!params_->chat) {
    const bool hidden = params_->text.skip_special_tokens && tokenizer_->is_special(token.token);
    add_name(token.token, hidden ? std::string_view() : tokenizer_->token_bytes(token.token));
    add_score(token);
    return;
  }
  add_entry(token);
}

void LogprobList::flush_entries(JsonWriter& json) {
  json.begin_array().raw(scores_).end_array();
  std::string().swap(scores_);
}

void LogprobList::add_entry(const ScoredToken& token) {
  JsonWriter json(scores_);
  write_chat_fields(json.begin_object(), token.token, token.logprob);
  json.key("top_logprobs").begin_array();
  for (const TokenLogprob& other : token.top) {
    write_chat_fields(json.begin_object(), other.token, other.logprob);
    json.end_object();
  }
  json.end_array().end_object();
}

void LogprobList::add_name(TokenId token, std::string_view text) {
  JsonWriter(names_).value(name(token));
  JsonWriter(offsets_).value(characters_);
  characters_ += count_characters(text);
}

void LogprobList::add_score(const ScoredToken& token) {
  JsonWriter(scores_).value(finite_logprob(token.logprob));
  JsonWriter json(alternatives_);
  std::vector<std::string> written;
  // Of tokens with the same text, the likeliest keeps the entry.
  const auto add = [&](TokenId id, float logprob) {
    std::string text = name(id);
    if (std::find(written.begin(), written.end(), text) != written.end()) return;
    json.field(text, finite_logprob(logprob));
    written.push_back(std::move(text));
  };
  json.begin_object();
  for (const TokenLogprob& other : token.top) add(other.token, other.logprob);
  add(token.token, token.logprob);
  json.end_object();
}

void LogprobList::write_chat_fields(JsonWriter& json, TokenId token, float logprob) const {
  json.field("token", name(token)).field("logprob", finite_logprob(logprob));
  json.key("bytes").begin_array();
  for (const char c : tokenizer_->token_bytes(token)) json.value(static_cast<unsigned char>(c));
  json.end_array();
}

void LogprobList::flush(JsonWriter& json) {
  const auto write = [&](std::string_view key, std::string& elements) {
    json.key(key).begin_array().raw(elements).end_array();
    std::string().swap(elements);
  };
  json.begin_object();
  if (params_->chat) {
    flush_entries(json.key("content"));
    json.key("refusal").null();
  } else {
    write("tokens", names_);
    write("token_logprobs", scores_);
    write("top_logprobs", alternatives_);
    write("text_offset", offsets_);
  }
  json.end_object();
}

}  // namespace tokenmill
