#include "service/thinking.h"

#include "base/json.h"
#include "service/api_error.h"
#include "text/reply/syntax.h"

namespace tokenmill {

Prompt render_with_thinking(const ChatTemplate& chat_template, const ChatInput& chat) {
  if (!chat.thinking) return chat_template.render(*chat.variables);
  const std::string& source = chat_template.source();
  const bool always_reasons = !ReplySyntax::of_template(source).reasoning_opener.empty();
  if (source.find("enable_thinking") == std::string::npos && *chat.thinking != always_reasons) {
    refuse_field(chat.thinking_field,
                 "cannot be honoured: this model's chat template has no enable_thinking switch");
  }
  Json variables = *chat.variables;
  if (Json& kwargs = variables["chat_template_kwargs"]; kwargs.is_null() || kwargs.is_object()) {
    Json& given = kwargs["enable_thinking"];
    if (given.is_boolean() && given.get<bool>() != *chat.thinking) {
      refuse_field(chat.thinking_field, "contradicts 'enable_thinking'");
    }
    given = *chat.thinking;
  }
  return chat_template.render(variables);
}

}  // namespace tokenmill
