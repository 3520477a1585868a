#include "text/chat_template.h"

#include <exception>

#include "base/json.h"
#include "text/chat/conversation.h"
#include "text/chat/sources.h"
#include "text/jinja/parser.h"
#include "text/jinja/render.h"
#include "text/utf8.h"

namespace tokenmill {
namespace {

using TokenSpellings = std::map<std::string, std::string>;

/// One of a model's templates, with what was learnt about the messages it wants.
class CompiledChatTemplate {
 public:
  explicit CompiledChatTemplate(std::string source) : source_(std::move(source)) {
    try {
      program_ = jinja::parse(source_);
    } catch (const Error& error) {
      fail("the chat template cannot be read: {}", error.what());
    }
    style_.knows_developer = source_.find("'developer'") != std::string::npos ||
                             source_.find("\"developer\"") != std::string::npos;
    for (const char* role : kRolesWithParts) {
      style_.roles_with_parts.emplace(role);
      if (!reads_parts(role)) style_.roles_with_parts.erase(role);
    }
  }

  const std::string& source() const { return source_; }

  /// Templates disagree on the form of messages, and fail on the wrong one. This tries the
  /// likeliest form, then the others, and reports the first failure.
  jinja::Text render(const Conversation& conversation, const TokenSpellings& tokens) const {
    std::exception_ptr first_failure;
    for (const MessageStyle& style : conversation.styles_to_try(style_)) {
      jinja::Dict variables;
      for (const auto& [name, spelling] : tokens)
        variables.set(name, jinja::Text::borrow(spelling));
      conversation.define(variables, style);
      try {
        return run(variables);
      } catch (const jinja::LimitError&) {
        throw;
      } catch (const UsageError&) {
        if (!first_failure) first_failure = std::current_exception();
      }
    }
    std::rethrow_exception(first_failure);
  }

 private:
  jinja::Text run(const jinja::Dict& variables) const {
    try {
      return jinja::render(*program_, variables);
    } catch (const jinja::Refusal& refusal) {
      fail<UsageError>("the chat template refuses this request: {}", refusal.what());
    } catch (const jinja::LimitError& error) {
      fail<jinja::LimitError>("the chat template stopped at {}", error.what());
    } catch (const UsageError& error) {
      fail<UsageError>("the chat template failed at {}", error.what());
    }
  }

  /// Whether a sample with content parts for `role` comes out as their text, rather than failing,
  /// vanishing or printing as a list.
  bool reads_parts(std::string_view role) const {
    const std::string message = fmt::format(
        R"({{"role": "{}", "tool_call_id": "call12345", "name": "f",
             "content": [{{"type": "text", "text": "QZXSAMPLE"}}]}})",
        role);
    const std::string user = R"({"role": "user", "content": "a"})";
    const std::string call = R"({"role": "assistant", "content": "", "tool_calls": [
        {"id": "call12345", "type": "function", "function": {"name": "f", "arguments": "{}"}}]})";
    std::string messages = message + "," + user;
    if (role == "user") messages = message;
    if (role == "assistant") messages = user + "," + messages;
    if (role == "tool") messages = user + "," + call + "," + message;

    const jinja::Arena arena({.steps = 1'000'000, .bytes = size_t{16} << 20});
    try {
      const Conversation sample(parse_json(R"({"messages": [)" + messages + "]}", "sample"));
      const TokenSpellings tokens = {{"bos_token", ""}, {"eos_token", ""}};
      const std::string_view text = render(sample, tokens).view();
      const auto has = [&](std::string_view part) { return text.find(part) != std::string::npos; };
      return has("QZXSAMPLE") && !has("'text':") && !has("\"text\":");
    } catch (const UsageError&) {
      return false;
    }
  }

  std::string source_;
  std::unique_ptr<const jinja::Program> program_;
  MessageStyle style_;
};

class JinjaChatTemplate final : public ChatTemplate {
 public:
  explicit JinjaChatTemplate(ChatSources sources) : tokens_(std::move(sources.special_tokens)) {
    if (auto entry = sources.templates.extract("default"))
      default_.emplace(std::move(entry.mapped()));
    if (auto entry = sources.templates.extract("tool_use"))
      tool_use_.emplace(std::move(entry.mapped()));
    if (!default_ && !tool_use_) {
      fail(
          "none of the model's chat templates is named \"default\"; give one with --chat-template");
    }
  }

  Prompt render(const Json& request) const override {
    const jinja::Arena arena;
    const Conversation conversation(request);
    const auto& chosen = conversation.has_tools() && tool_use_ ? tool_use_ : default_;
    if (!chosen)
      fail<UsageError>("tools must be given: the model has a chat template only for them");
    return conversation.finish(chosen->render(conversation, tokens_)).to_prompt();
  }

  const std::string& source() const override { return (default_ ? default_ : tool_use_)->source(); }

  const std::string& source_with_tools() const override {
    return (tool_use_ ? tool_use_ : default_)->source();
  }

 private:
  TokenSpellings tokens_;
  std::optional<CompiledChatTemplate> default_;
  std::optional<CompiledChatTemplate> tool_use_;
};

}  // namespace

std::shared_ptr<const ChatTemplate> ChatTemplate::load(const std::filesystem::path& model,
                                                       const std::optional<std::string>& source) {
  ChatSources sources = model.empty() ? ChatSources() : read_chat_sources(model);
  std::erase_if(sources.templates, [](const auto& entry) { return entry.second.empty(); });
  if (source) {
    if (source->empty()) fail("the chat template is empty");
    // Editors add a byte order mark, which would otherwise start every prompt.
    sources.templates = {{"default", source->substr(source->starts_with("\xEF\xBB\xBF") ? 3 : 0)}};
  }
  if (sources.templates.empty()) return nullptr;
  for (const auto& [name, text] : sources.templates) {
    if (!is_valid_utf8(text) || text.find('\0') != std::string::npos) {
      fail("the chat template is not UTF-8 text");
    }
  }
  return std::make_shared<JinjaChatTemplate>(std::move(sources));
}

}  // namespace tokenmill
