#include "text/chat_template.h"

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
  CompiledChatTemplate(std::string source, TokenSpellings tokens)
      : source_(std::move(source)), sample_tokens_(std::move(tokens)) {
    sample_tokens_.insert({{"bos_token", ""}, {"eos_token", ""}});
    try {
      program_ = jinja::parse(source_);
    } catch (const Error& error) {
      fail("the chat template cannot be read: {}", error.what());
    }
    const auto sample = [this](const Json& request, const TemplateTraits& traits) {
      return render_sample(request, traits);
    };
    plain_ = probe_template(source_, false, sample);
    with_tools_ = probe_template(source_, true, sample);
    // Where the template leaves the tools out, the text that stands in for them shows the syntax.
    if (!with_tools_.tools) with_tools_.syntax.knows_calls = true;
  }

  // The traits point into the source.
  CompiledChatTemplate(const CompiledChatTemplate&) = delete;
  CompiledChatTemplate& operator=(const CompiledChatTemplate&) = delete;

  const std::string& source() const { return source_; }
  const TemplateTraits& traits(bool with_tools) const { return with_tools ? with_tools_ : plain_; }

  Prompt render(const Conversation& conversation, const TokenSpellings& tokens,
                const TemplateTraits& traits) const {
    jinja::Dict variables;
    for (const auto& [name, spelling] : tokens) variables.set(name, jinja::Text::borrow(spelling));
    std::vector<int> images = conversation.define(variables, traits);
    Prompt prompt = conversation.finish(run(variables)).to_prompt();
    prompt.images = std::move(images);
    return prompt;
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

  std::optional<std::string> render_sample(const Json& request,
                                           const TemplateTraits& traits) const {
    const jinja::Arena arena({.steps = 1'000'000, .bytes = size_t{16} << 20});
    try {
      return render(Conversation(request), sample_tokens_, traits).text;
    } catch (const UsageError&) {
      return std::nullopt;
    }
  }

  std::string source_;
  TokenSpellings sample_tokens_;
  std::unique_ptr<const jinja::Program> program_;
  TemplateTraits plain_;
  TemplateTraits with_tools_;
};

class JinjaChatTemplate final : public ChatTemplate {
 public:
  explicit JinjaChatTemplate(ChatSources sources) : tokens_(std::move(sources.special_tokens)) {
    if (auto entry = sources.templates.extract("default"))
      default_.emplace(std::move(entry.mapped()), tokens_);
    if (auto entry = sources.templates.extract("tool_use"))
      tool_use_.emplace(std::move(entry.mapped()), tokens_);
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
    const TemplateTraits& traits = chosen->traits(conversation.has_tools());
    return chosen->render(conversation, tokens_, traits);
  }

  const std::string& source() const override { return (default_ ? default_ : tool_use_)->source(); }

  const ReplySyntax& syntax() const override {
    return (tool_use_ ? tool_use_ : default_)->traits(true).syntax;
  }

  bool switches_thinking() const override {
    return !(default_ ? default_ : tool_use_)->traits(false).thinking_switch.empty();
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
