#include "api/openai/reply_writer.h"

#include <ctime>
#include <utility>

#include "api/common/ids.h"
#include "api/openai/logprobs.h"
#include "service/prepared.h"

namespace tokenmill {
namespace {

/// The part of a choice that has not been sent yet. Writing it empties it.
struct ChoiceOutput {
  void add(ReplyDelta more);
  size_t bytes() const;

  int index = 0;
  ReplyDelta parts;  ///< A completion's text is the content.
  std::span<const TokenId> prompt_ids;
  std::vector<TokenId> token_ids;
  std::optional<LogprobList> logprobs;
  std::optional<FinishReason> finish;
  StopReason stop_reason;
  bool made_calls = false;
  std::optional<CallDelta> custom_call;  ///< Held until it ends, as only then is its text known.
  bool role_sent = false;
  std::string written;  ///< For a whole reply, once the choice has ended.
};

void ChoiceOutput::add(ReplyDelta more) {
  parts.content += more.content;
  parts.reasoning += more.reasoning;
  for (CallDelta& call : more.calls) {
    if (!parts.calls.empty() && parts.calls.back().index == call.index) {
      parts.calls.back().arguments += call.arguments;
    } else {
      parts.calls.push_back(std::move(call));
    }
  }
}

size_t ChoiceOutput::bytes() const {
  size_t held = parts.content.size() + parts.reasoning.size() + token_ids.size() * sizeof(TokenId);
  for (const CallDelta& call : parts.calls) held += sizeof(call) + call.arguments.size();
  if (custom_call) held += custom_call->arguments.size();
  return held + written.size() + (logprobs ? logprobs->bytes() : 0);
}

void write_usage(JsonWriter& json, const TokenUsage& usage) {
  json.key("usage").begin_object();
  json.field("prompt_tokens", usage.prompt).field("completion_tokens", usage.output);
  json.field("total_tokens", usage.prompt + usage.output);
  json.key("prompt_tokens_details").begin_object().field("cached_tokens", usage.cached);
  json.end_object().key("completion_tokens_details").begin_object();
  json.field("reasoning_tokens", usage.reasoning).end_object().end_object();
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

class ReplyWriter final : public Stream<std::string> {
 public:
  ReplyWriter(StreamPtr<Event> events, ReplyOptions options, Call& call)
      : call_(call.shared_from_this()), options_(std::move(options)), events_(std::move(events)) {}

  bool accepted() override { return events_->accepted(); }
  bool poll(std::vector<std::string>& out) override;

 private:
  void start(Started started);
  void add(Delta delta, std::vector<std::string>& out);
  void unwrap_custom_calls(ChoiceOutput& choice, Delta& delta) const;
  void write_call(JsonWriter& json, const CallDelta& call, int choice) const;
  void write_message(JsonWriter& json, ChoiceOutput& choice) const;
  void write_choice(std::string& out, ChoiceOutput& choice) const;
  std::string closed(std::string text, bool with_usage) const;

  const std::shared_ptr<Call> call_;
  const ReplyOptions options_;
  const StreamPtr<Event> events_;
  std::shared_ptr<const PreparedCompletion> request_;
  std::string opening_;  ///< Every object's text, up to its first choice.
  std::vector<ChoiceOutput> choices_;
  ToolCallIds call_ids_;
  TokenUsage usage_;
  size_t held_bytes_ = 0;  ///< Of a whole reply.
};

bool ReplyWriter::poll(std::vector<std::string>& out) {
  std::vector<Event> events;
  const bool last = events_->poll(events);
  for (Event& event : events) {
    if (auto* started = std::get_if<Started>(&event)) {
      start(std::move(*started));
    } else {
      add(std::get<Delta>(std::move(event)), out);
    }
  }
  if (options_.stream) {
    if (last && options_.include_usage) out.push_back(closed(opening_, true));
    return last;
  }
  call_->hold_reply(2 * held_bytes_);  // Joining the parts copies them.
  if (!last) return false;
  constexpr size_t kEndingBytes = 256;
  std::string whole;
  whole.reserve(opening_.size() + held_bytes_ + choices_.size() + kEndingBytes);
  JsonWriter json(whole += opening_);
  for (const ChoiceOutput& choice : std::exchange(choices_, {})) json.raw(choice.written);
  out.push_back(closed(std::move(whole), true));
  return true;
}

void ReplyWriter::start(Started started) {
  request_ = std::move(started.request);
  const CompletionParams& params = request_->params;
  const char* chat_object = options_.stream ? "chat.completion.chunk" : "chat.completion";
  JsonWriter json(opening_);
  json.begin_object();
  json.field("id", fmt::format("{}-{}", params.chat ? "chatcmpl" : "cmpl", call_->id));
  json.field("object", params.chat ? chat_object : "text_completion");
  json.field("created", std::time(nullptr)).field("model", request_->model_name);
  json.key("choices").begin_array();

  call_ids_ = ToolCallIds(call_->id, *request_, "call_");
  for (int index = 0; index < request_->choices(); ++index) {
    choices_.push_back({.index = index, .prompt_ids = request_->prompt_of(index).tokens});
    if (!params.sampling.logprobs) continue;
    choices_.back().logprobs.emplace(request_->model->runtime().tokenizer(), params,
                                     options_.tokens_as_ids);
  }
}

void ReplyWriter::add(Delta delta, std::vector<std::string>& out) {
  ChoiceOutput& choice = choices_[delta.choice];
  const size_t bytes_before = choice.bytes();
  if (delta.first && request_->params.sampling.prompt_logprobs) {
    const EncodedPrompt& prompt = request_->prompt_of(delta.choice);
    choice.logprobs->add_prompt(prompt.tokens.front(), delta.prompt_scores, prompt.echo);
  }
  unwrap_custom_calls(choice, delta);
  choice.add(std::move(delta.parts));
  if (delta.token && options_.return_token_ids) choice.token_ids.push_back(delta.token->token);
  if (delta.token && choice.logprobs) choice.logprobs->add_output(*delta.token);
  choice.finish = delta.finish;
  choice.stop_reason = std::move(delta.stop_reason);
  choice.made_calls = delta.made_calls;
  usage_ = delta.usage;
  if (options_.stream) {
    std::string chunk = opening_;
    write_choice(chunk, choice);
    out.push_back(closed(std::move(chunk), options_.continuous_usage));
  } else {
    if (choice.finish) write_choice(choice.written, choice);
    held_bytes_ += choice.bytes() - bytes_before;
  }
}

void ReplyWriter::unwrap_custom_calls(ChoiceOutput& choice, Delta& delta) const {
  const auto release = [&] {
    if (!choice.custom_call) return;
    choice.custom_call->arguments = custom_tool_input(choice.custom_call->arguments);
    delta.parts.calls.push_back(*std::exchange(choice.custom_call, std::nullopt));
  };
  for (CallDelta& call : std::exchange(delta.parts.calls, {})) {
    if (choice.custom_call && choice.custom_call->index == call.index) {
      choice.custom_call->arguments += call.arguments;
      continue;
    }
    release();
    if (!call.name.empty() && find_called_tool(options_.tools, call.name).custom) {
      choice.custom_call = std::move(call);
    } else {
      delta.parts.calls.push_back(std::move(call));
    }
  }
  if (delta.finish) release();
}

void ReplyWriter::write_call(JsonWriter& json, const CallDelta& call, int choice) const {
  const bool named = !call.name.empty();
  const bool custom = named && find_called_tool(options_.tools, call.name).custom;
  const char* type = custom ? "custom" : "function";
  json.begin_object();
  if (options_.stream) json.field("index", call.index);
  // Clients join the strings of a call's deltas, so these come once.
  if (named) json.field("id", call_ids_.of(choice, call.index)).field("type", type);
  json.key(type).begin_object();
  if (named) json.field("name", call.name);
  json.field(custom ? "input" : "arguments", call.arguments).end_object().end_object();
}

void ReplyWriter::write_message(JsonWriter& json, ChoiceOutput& choice) const {
  const ReplyDelta& parts = choice.parts;
  json.begin_object();
  if (!std::exchange(choice.role_sent, true)) json.field("role", "assistant");
  // Whether there will be content at all is not known while a stream holds text back.
  const bool may_be_null =
      options_.stream ? request_->params.reply.needs_parser() : !parts.calls.empty();
  if (!parts.content.empty() || !may_be_null) {
    json.field("content", parts.content);
  } else if (!options_.stream) {
    json.key("content").null();
  }
  if (!parts.reasoning.empty() && options_.include_reasoning) {
    json.field("reasoning_content", parts.reasoning).field("reasoning", parts.reasoning);
  }
  if (!parts.calls.empty()) {
    json.key("tool_calls").begin_array();
    for (const CallDelta& call : parts.calls) write_call(json, call, choice.index);
    json.end_array();
  }
  if (!options_.stream) json.key("refusal").null();
  json.end_object();
}

void ReplyWriter::write_choice(std::string& out, ChoiceOutput& choice) const {
  JsonWriter json(out);
  json.begin_object().field("index", choice.index);
  if (request_->params.chat) {
    write_message(json.key(options_.stream ? "delta" : "message"), choice);
  } else {
    json.field("text", choice.parts.content);
  }
  std::exchange(choice.parts, {});  // Assigning would keep the strings' memory.
  if (options_.return_token_ids) {
    const auto prompt_ids = std::exchange(choice.prompt_ids, {});
    if (!prompt_ids.empty()) json.key("prompt_token_ids").array(prompt_ids);
    json.key("token_ids").array(std::exchange(choice.token_ids, {}));
  }

  if (choice.logprobs) {
    choice.logprobs->flush(json.key("logprobs"));
  } else if (!request_->params.chat || !options_.stream) {
    json.key("logprobs").null();
  }
  write_finish(json, choice);
  json.end_object();
}

std::string ReplyWriter::closed(std::string text, bool with_usage) const {
  JsonWriter json(text);
  json.end_array();
  if (with_usage) write_usage(json, usage_);
  json.end_object();
  return text;
}

}  // namespace

StreamPtr<std::string> write_completion(StreamPtr<Event> events, const ReplyOptions& options,
                                        Call& call) {
  return std::make_unique<ReplyWriter>(std::move(events), options, call);
}

std::string write_openai_error(const ApiError& error) {
  return json_object([&](JsonWriter& json) {
    json.key("error").begin_object().field("message", error.what()).field("type", error.type());
    json.key("param").text_or_null(error.details.param);
    json.key("code").text_or_null(error.details.code).end_object();
  });
}

}  // namespace tokenmill
