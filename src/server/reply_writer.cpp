#include "server/reply_writer.h"

#include <fmt/core.h>

#include <array>
#include <ctime>
#include <utility>

#include "scheduler/hash.h"

namespace tokenmill {
namespace {

void write_usage(JsonWriter& json, const TokenUsage& usage) {
  json.key("usage").begin_object();
  json.field("prompt_tokens", usage.prompt).field("completion_tokens", usage.output);
  json.field("total_tokens", usage.prompt + usage.output);
  json.key("prompt_tokens_details").begin_object().field("cached_tokens", usage.cached);
  json.end_object().end_object();
}

void write_finish(JsonWriter& json, const ChoiceOutput& choice) {
  json.key("finish_reason");
  if (!choice.finish) {
    json.null();
    return;
  }
  const bool called = choice.made_calls && choice.finish == FinishReason::stop;
  json.value(called ? "tool_calls" : finish_reason_name(*choice.finish)).key("stop_reason");
  if (const auto* text = std::get_if<std::string>(&choice.stop_reason)) {
    json.value(*text);
  } else if (const auto* token = std::get_if<TokenId>(&choice.stop_reason)) {
    json.value(*token);
  } else {
    json.null();
  }
}

void write_ids(JsonWriter& json, std::string_view name, std::span<const TokenId> ids) {
  json.key(name).begin_array();
  for (const TokenId id : ids) json.value(id);
  json.end_array();
}

std::string tool_call_id(uint64_t seed, bool short_form) {
  constexpr std::string_view kSymbols =
      "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  std::string id = short_form ? "" : "call_";
  for (int i = 0; i < (short_form ? 9 : 24); ++i) {
    id += kSymbols[hash_step(seed, i) % kSymbols.size()];
  }
  return id;
}

}  // namespace

const char* finish_reason_name(FinishReason reason) {
  constexpr std::array kNames = {"stop", "length", "abort", "error"};
  return kNames.at(static_cast<size_t>(reason));
}

size_t ChoiceOutput::bytes() const {
  size_t held = parts.content.size() + parts.reasoning.size() + token_ids.size() * sizeof(TokenId);
  for (const CallDelta& call : parts.calls) held += sizeof(call) + call.arguments.size();
  return held + (logprobs ? logprobs->bytes() : 0);
}

ReplyWriter::ReplyWriter(const CompletionParams& params, std::string_view request_id,
                         std::string_view model)
    : params_(params) {
  const char* chat_object = params.stream ? "chat.completion.chunk" : "chat.completion";
  JsonWriter json(opening_);
  json.begin_object();
  json.field("id", fmt::format("{}-{}", params.chat ? "chatcmpl" : "cmpl", request_id));
  json.field("object", params.chat ? chat_object : "text_completion");
  json.field("created", std::time(nullptr)).field("model", model);
  json.key("choices").begin_array();
}

void ReplyWriter::write_call(JsonWriter& json, const CallDelta& call, uint64_t seed) const {
  json.begin_object();
  if (params_.stream) json.field("index", call.index);
  // Clients join the strings of a call's deltas, so these come once.
  if (!call.name.empty()) {
    json.field("id", tool_call_id(hash_step(seed, call.index), params_.reply.syntax.short_ids));
    json.field("type", "function");
  }
  json.key("function").begin_object();
  if (!call.name.empty()) json.field("name", call.name);
  json.field("arguments", call.arguments).end_object().end_object();
}

void ReplyWriter::write_message(JsonWriter& json, ChoiceOutput& choice) const {
  const ReplyDelta& parts = choice.parts;
  json.begin_object();
  if (!std::exchange(choice.role_sent, true)) json.field("role", "assistant");
  // Whether there will be content at all is not known while a stream holds text back.
  const bool may_be_null = params_.stream ? params_.reply.needs_parser() : !parts.calls.empty();
  if (!parts.content.empty() || !may_be_null) {
    json.field("content", parts.content);
  } else if (!params_.stream) {
    json.key("content").null();
  }
  if (!parts.reasoning.empty() && params_.include_reasoning) {
    json.field("reasoning_content", parts.reasoning).field("reasoning", parts.reasoning);
  }
  if (!parts.calls.empty()) {
    json.key("tool_calls").begin_array();
    for (const CallDelta& call : parts.calls) write_call(json, call, choice.call_seed);
    json.end_array();
  }
  if (!params_.stream) json.key("refusal").null();
  json.end_object();
}

void ReplyWriter::write_choice(std::string& out, ChoiceOutput& choice) const {
  JsonWriter json(out);
  json.begin_object().field("index", choice.index);
  if (params_.chat) {
    write_message(json.key(params_.stream ? "delta" : "message"), choice);
  } else {
    json.field("text", choice.parts.content);
  }
  std::exchange(choice.parts, {});  // Assigning would keep the strings' memory.
  if (params_.return_token_ids) {
    const auto prompt_ids = std::exchange(choice.prompt_ids, {});
    if (!prompt_ids.empty()) write_ids(json, "prompt_token_ids", prompt_ids);
    write_ids(json, "token_ids", std::exchange(choice.token_ids, {}));
  }

  if (choice.logprobs) {
    choice.logprobs->flush(json.key("logprobs"));
  } else if (!params_.chat || !params_.stream) {
    json.key("logprobs").null();
  }
  write_finish(json, choice);
  json.end_object();
}

std::string ReplyWriter::whole_reply(std::span<const std::string> choices,
                                     const TokenUsage& usage) const {
  constexpr size_t kEndingBytes = 256;
  size_t bytes = opening_.size() + kEndingBytes;
  for (const std::string& choice : choices) bytes += choice.size() + 1;
  std::string out;
  out.reserve(bytes);
  JsonWriter json(out += opening_);
  for (const std::string& choice : choices) json.raw(choice);
  write_usage(json.end_array(), usage);
  json.end_object();
  return out;
}

void ReplyWriter::write_event(std::string& out, ChoiceOutput& choice,
                              const TokenUsage& usage) const {
  out.append("data: ").append(opening_);
  write_choice(out, choice);
  JsonWriter json(out);
  json.end_array();
  if (params_.continuous_usage) write_usage(json, usage);
  out += "}\n\n";
}

void ReplyWriter::write_last_events(std::string& out, const TokenUsage& usage) const {
  if (params_.include_usage) out += fmt::format("data: {}\n\n", whole_reply({}, usage));
  out += "data: [DONE]\n\n";
}

}  // namespace tokenmill
