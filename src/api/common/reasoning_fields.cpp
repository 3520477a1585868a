#include "api/common/reasoning_fields.h"

#include <algorithm>
#include <array>

#include "base/json.h"

namespace tokenmill {
namespace {

constexpr auto kEfforts =
    std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});

/// As vLLM, llama.cpp and Qwen's API spell it.
constexpr std::array kBudgetFields = {"thinking_token_budget", "reasoning_budget",
                                      "reasoning_budget_tokens", "thinking_budget_tokens",
                                      "thinking_budget"};

void read_budget(Fields& fields, std::string_view name, ReplyPlan& plan) {
  const int tokens = fields.integer(name, -1).value_or(-1);
  if (tokens >= 0) plan.reasoning_budget = std::min(tokens, plan.reasoning_budget.value_or(tokens));
}

/// Ollama's and Qwen's switches, which a template must obey.
void read_switch(Fields& fields, std::string_view name, ChatInput& chat) {
  const std::optional<bool> given = fields.flag(name);
  if (!given) return;
  if (chat.thinking && chat.thinking != given) fields.refuse(name, "contradicts 'think'");
  chat.thinking = given;
  chat.thinking_field = name;
}

/// Agents send these switches to every model, so like an effort they are only a wish.
void wish_for_reasoning(bool wanted, ChatInput& chat) {
  if (!wanted) chat.reasoning_effort = "none";
  if (!chat.reasoning_effort) chat.reasoning_effort = "medium";
}

/// Anthropic's, which DeepSeek and others have taken over. True if the reply shows the reasoning.
bool read_thinking(Fields& fields, CompletionRequest& request) {
  const Json* given = fields.find("thinking");
  if (given == nullptr) return true;
  if (given->is_boolean()) {
    wish_for_reasoning(given->get<bool>(), *request.chat);
    return true;
  }
  Fields thinking = Fields::at(*given, "thinking");
  const std::string type = thinking.text("type").value_or("enabled");
  if (type != "enabled" && type != "adaptive" && type != "between_tools" && type != "disabled") {
    thinking.refuse("type", R"(must be "enabled", "adaptive", "between_tools" or "disabled")");
  }
  wish_for_reasoning(type != "disabled", *request.chat);
  read_budget(thinking, "budget_tokens", request.params.reply);
  return thinking.text("display") != "omitted";
}

}  // namespace

void read_reasoning_effort(Fields& fields, std::string_view name, ChatInput& chat) {
  std::optional<std::string> effort = fields.text(name);
  if (!effort) return;
  if (std::ranges::count(kEfforts, *effort) == 0) {
    fields.refuse(name, "must be none, minimal, low, medium, high, xhigh or max");
  }
  if (chat.reasoning_effort && chat.reasoning_effort != effort) {
    fields.refuse(name, "contradicts the effort in another field");
  }
  chat.reasoning_effort = std::move(effort);
}

bool read_reasoning_fields(Fields& fields, CompletionRequest& request) {
  ChatInput& chat = *request.chat;
  bool shown = fields.flag("include_reasoning").value_or(true);
  read_reasoning_effort(fields, "reasoning_effort", chat);
  if (const Json* level = fields.find("think"); level != nullptr && level->is_string()) {
    read_reasoning_effort(fields, "think", chat);
  } else {
    read_switch(fields, "think", chat);
  }
  read_switch(fields, "enable_thinking", chat);
  // OpenAI's object, with what OpenRouter adds to it.
  if (std::optional<Fields> reasoning = fields.object("reasoning")) {
    read_reasoning_effort(*reasoning, "effort", chat);
    if (const auto enabled = reasoning->flag("enabled")) wish_for_reasoning(*enabled, chat);
    read_budget(*reasoning, "max_tokens", request.params.reply);
    if (reasoning->flag("exclude") == true) shown = false;
  }
  for (const char* name : kBudgetFields) read_budget(fields, name, request.params.reply);
  return read_thinking(fields, request) && shown;
}

}  // namespace tokenmill
