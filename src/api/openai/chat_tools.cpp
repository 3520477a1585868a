#include "api/openai/chat_tools.h"

#include <algorithm>

#include "base/json_member.h"

namespace tokenmill {
namespace {

/// The part of a tool, a call or a choice that has its name.
const Json& named_part(const Json& entry) {
  const Json& function = json_member(entry, "function");
  return function.is_null() ? json_member(entry, "custom") : function;
}

bool is_custom_entry(const Json& entry) {
  return json_member(entry, "function").is_null() && json_member(entry, "custom").is_object();
}

bool has_custom_call(const Json& message) {
  const Json& calls = json_member(message, "tool_calls");
  return calls.is_array() && std::any_of(calls.begin(), calls.end(), is_custom_entry);
}

void rewrite_custom_calls(Json& calls) {
  for (Json& call : calls) {
    if (!is_custom_entry(call)) continue;
    const Json& custom = named_part(call);
    Json function = {{"name", json_text(custom, "name")},
                     {"arguments", custom_tool_arguments(json_text(custom, "input"))}};
    call = {
        {"id", json_member(call, "id")}, {"type", "function"}, {"function", std::move(function)}};
  }
}

}  // namespace

Toolbox read_chat_tools(Fields& fields) {
  Toolbox tools;
  for (const Json& entry : fields.array("tools")) {
    const Json& tool = named_part(entry);
    if (tool.is_null()) {
      refuse_field("tools", fmt::format(R"(has an entry, at {}, without "function" or "custom")",
                                        tools.names().size()));
    }
    ToolName name{std::string(json_text(tool, "name"))};
    const std::string_view description = json_text(tool, "description");
    if (is_custom_entry(entry)) {
      tools.add_custom(std::move(name), description,
                       json_member(json_member(tool, "format"), "grammar"));
    } else {
      tools.add_function(std::move(name), description, json_member(tool, "parameters"),
                         json_member(tool, "strict") == true);
    }
  }
  return tools;
}

ToolChoice read_chat_tool_choice(Fields& fields) {
  ToolChoice choice{.parallel = fields.flag("parallel_tool_calls").value_or(true)};
  const Json* given = fields.find("tool_choice");
  if (given == nullptr) return choice;
  const Json& allowed = json_member(*given, "allowed_tools");
  if (const Json& listed = json_member(allowed, "tools"); listed.is_array()) {
    choice.allowed.emplace();
    for (const Json& entry : listed) {
      choice.allowed->emplace_back(json_text(named_part(entry), "name"));
    }
    if (json_text(allowed, "mode") == "required") choice.mode = ToolChoice::Mode::required;
  } else if (given->is_object()) {
    choice = ToolChoice::one(std::string(json_text(named_part(*given), "name")));
  } else {
    choice.mode = ToolChoice::mode_of(*given);
  }
  return choice;
}

std::shared_ptr<const Json> with_custom_tools_as_functions(const std::shared_ptr<const Json>& body,
                                                           const Toolbox& tools) {
  const Json& messages = json_member(*body, "messages");
  const bool has_calls =
      messages.is_array() && std::any_of(messages.begin(), messages.end(), has_custom_call);
  if (!has_calls && std::ranges::none_of(tools.names(), &ToolName::custom)) return body;

  auto plain = std::make_shared<Json>(*body);
  for (size_t i = 0; i < tools.names().size(); ++i) {
    if (tools.names()[i].custom) (*plain)["tools"][i] = tools.definitions()[i];
  }
  if (!has_calls) return plain;
  for (Json& message : (*plain)["messages"]) {
    if (has_custom_call(message)) rewrite_custom_calls(message["tool_calls"]);
  }
  return plain;
}

}  // namespace tokenmill
