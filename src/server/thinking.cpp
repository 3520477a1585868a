#include "server/thinking.h"

#include "base/json.h"
#include "server/api_error.h"
#include "server/fields.h"
#include "text/reply/syntax.h"

namespace tokenmill {

Prompt render_with_thinking(const ChatTemplate& chat_template, const Json& request) {
  Fields fields(request, "The request");
  const Json* kwargs = fields.find("chat_template_kwargs");
  std::optional<bool> wanted;
  std::string_view field;
  for (const std::string_view name : kThinkingSwitches) {
    const std::optional<bool> given = fields.flag(name);
    if (!given) continue;
    const bool in_kwargs =
        kwargs != nullptr && kwargs->is_object() && kwargs->contains("enable_thinking");
    const bool opposite = !*given;
    if (wanted == opposite || (in_kwargs && kwargs->at("enable_thinking") == opposite)) {
      refuse_field(name, "contradicts 'enable_thinking'");
    }
    wanted = given;
    field = name;
  }
  if (!wanted || (kwargs != nullptr && !kwargs->is_object())) return chat_template.render(request);

  const std::string& source = chat_template.source();
  if (source.find("enable_thinking") != std::string::npos) {
    Json switched = request;
    switched["chat_template_kwargs"]["enable_thinking"] = *wanted;
    return chat_template.render(switched);
  }
  const bool reasons = !ReplySyntax::of_template(source).reasoning_opener.empty();
  if (*wanted != reasons) {
    refuse_field(field,
                 "cannot be honoured: this model's chat template has no enable_thinking switch");
  }
  return chat_template.render(request);
}

}  // namespace tokenmill
