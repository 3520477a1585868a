#include "api/responses/tools.h"

#include <utility>

#include "api/common/transcript.h"
#include "base/json_member.h"

namespace tokenmill::responses {
namespace {

bool is_run_by_client(const Json& tool) {
  const std::string_view type = json_text(tool, "type");
  return type == "function" || type == "custom" || type.empty();
}

/// `description` is what comes before the tool's own.
void add_tool(const Json& tool, std::string_view space, std::string description, Toolbox& tools) {
  const std::string_view type = json_text(tool, "type");
  ToolName name{std::string(json_text(tool, "name")), std::string(space)};
  append_text_part(description, json_text(tool, "description"));
  if (!is_run_by_client(tool)) {
    tools.leave_out(type);
  } else if (type == "custom") {
    const Json& format = json_member(tool, "format");
    tools.add_custom(std::move(name), description,
                     json_text(format, "type") == "grammar" ? format : Json());
  } else {
    tools.add_function(std::move(name), description, json_member(tool, "parameters"),
                       json_member(tool, "strict") == true);
  }
}

std::string chosen_name(const Json& choice) {
  return ToolName{std::string(json_text(choice, "name")),
                  std::string(json_text(choice, "namespace"))}
      .flat();
}

}  // namespace

void add_tools(std::span<const Json> given, Toolbox& tools) {
  for (const Json& tool : given) {
    if (json_text(tool, "type") != "namespace") {
      add_tool(tool, "", "", tools);
      continue;
    }
    const Json& members = json_member(tool, "tools");
    if (!members.is_array()) refuse_field("tools", R"(has a namespace without "tools")");
    // Templates know no namespaces, so the first tool says what this one is for.
    std::string description(json_text(tool, "description"));
    for (const Json& member : members) {
      add_tool(member, json_text(tool, "name"), std::exchange(description, {}), tools);
    }
  }
}

ToolChoice read_tool_choice(Fields& fields) {
  ToolChoice choice{.parallel = fields.flag("parallel_tool_calls").value_or(true)};
  const Json* given = fields.find("tool_choice");
  if (given == nullptr) return choice;
  if (!given->is_object()) {
    choice.mode = ToolChoice::mode_of(*given);
  } else if (json_text(*given, "type") == "allowed_tools") {
    choice.allowed.emplace();
    Fields allowed = Fields::at(*given, "tool_choice");
    for (const Json& tool : allowed.array("tools")) {
      if (is_run_by_client(tool)) choice.allowed->push_back(chosen_name(tool));
    }
    if (allowed.text("mode") == "required") choice.mode = ToolChoice::Mode::required;
  } else if (is_run_by_client(*given)) {
    choice = ToolChoice::one(chosen_name(*given));
  } else {
    refuse_field("tool_choice", "names a hosted tool, and this server runs none");
  }
  return choice;
}

}  // namespace tokenmill::responses
