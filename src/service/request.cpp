#include "service/request.h"

#include <algorithm>

#include "base/json_member.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

bool has_messages(const Json& variables) {
  const Json& messages = json_member(variables, "messages");
  return messages.is_array() && !messages.empty();
}

void check_request(const CompletionRequest& request) {
  for (const auto& [name, member, applied, least, most] : kSamplingRanges) {
    const float value = (request.settings.*member).value_or(least);
    if (value >= least && value <= most) continue;
    refuse_field(name, fmt::format("must be a number from {} to {}", least, most));
  }
  if (request.chat && !has_messages(*request.chat->variables)) {
    refuse_field("messages", "must be an array of at least one message");
  }
  check_stop_strings(request.params.text.stop, "stop");
}

}  // namespace

void check_stop_strings(const std::vector<std::string>& stops, std::string_view field) {
  const auto is_long = [](const std::string& stop) { return stop.size() > kMaxStopBytes; };
  if (stops.size() > kMaxStopStrings || std::ranges::any_of(stops, is_long)) {
    refuse_field(field, fmt::format("may hold at most {} strings of at most {} bytes",
                                    kMaxStopStrings, kMaxStopBytes));
  }
}

SamplingParams SamplingOverrides::applied_to(SamplingParams defaults) const {
  for (const SamplingRange& range : kSamplingRanges) {
    defaults.*range.value = (this->*range.member).value_or(defaults.*range.value);
  }
  defaults.top_k = top_k.value_or(defaults.top_k);
  if (max_tokens) defaults.max_tokens = max_tokens;
  return defaults;
}

ChatInput ChatInput::of(const std::vector<Message>& messages) {
  auto variables = std::make_shared<Json>();
  (*variables)["messages"] = Json::array();
  ChatInput chat{variables};
  for (const auto& [role, text, images] : messages) {
    Json content = text;
    if (!images.empty()) {
      content = Json(images.size(), Json::object({{"type", "image"}}));
      if (!text.empty()) content.push_back({{"type", "text"}, {"text", text}});
      chat.images.insert(chat.images.end(), images.begin(), images.end());
    }
    (*variables)["messages"].push_back({{"role", role}, {"content", std::move(content)}});
  }
  return chat;
}

ChatInput ChatInput::with_default_kwargs(const Json& defaults) const {
  const Json& own = json_member(*variables, "chat_template_kwargs");
  if (!own.is_null() && !own.is_object()) return *this;  // Rendering refuses it.
  const Json& own_switch = json_member(own, "enable_thinking");
  const bool has_effort = reasoning_effort || !json_member(own, "reasoning_effort").is_null();
  const bool has_switch = thinking || !own_switch.is_null();
  const bool switched_on = thinking.value_or(own_switch == true);
  const auto is_overruled = [&](const std::string& name, const Json& value) {
    if (name == "enable_thinking" || name == "thinking") return has_effort || has_switch;
    if (name != "reasoning_effort") return false;
    return has_effort || (has_switch && switched_on == (value == "none"));
  };

  auto merged = std::make_shared<Json>(*variables);
  Json& kwargs = (*merged)["chat_template_kwargs"];
  for (const auto& [name, value] : defaults.get_ref<const Json::object_t&>()) {
    if (json_member(own, name).is_null() && !is_overruled(name, value)) kwargs[name] = value;
  }
  ChatInput chat = *this;
  chat.variables = std::move(merged);
  return chat;
}

CompletionParams params_for(const CompletionRequest& request, const SamplingParams& defaults) {
  check_request(request);
  CompletionParams params = request.params;
  params.chat = request.chat.has_value();
  params.max_tokens_given = request.settings.max_tokens.has_value();
  SamplingParams& sampling = params.sampling;
  for (const SamplingRange& range : kSamplingRanges) sampling.*range.value = defaults.*range.value;
  sampling.top_k = defaults.top_k;
  sampling.max_tokens = defaults.max_tokens ? defaults.max_tokens : request.default_max_tokens;
  if (request.unlimited_output) sampling.max_tokens.reset();
  sampling = request.settings.applied_to(std::move(sampling));
  if (sampling.top_p == 0) {  // OpenAI allows it; only the likeliest token is left.
    sampling.top_p = 1;
    sampling.top_k = 1;
  }
  if (sampling.max_tokens && !params.max_tokens_given) {
    sampling.max_tokens = std::max(*sampling.max_tokens, sampling.min_tokens);
  }
  params.text.min_tokens = sampling.min_tokens;
  params.text.continues_prompt = !params.chat;
  return params;
}

void check_reply_size(size_t entries) {
  if (entries <= kMaxReplyEntries) return;
  fail<UsageError>("The reply has over {} tokens and alternatives. Stream it, or ask for less.",
                   kMaxReplyEntries);
}

}  // namespace tokenmill
