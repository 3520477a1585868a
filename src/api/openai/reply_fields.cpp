#include <algorithm>
#include <array>
#include <span>

#include "api/openai/protocol.h"
#include "base/json_member.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxTools = 512;
constexpr std::string_view kAnyObjectSchema = R"({"type": "object"})";

void set_constraint(CompletionParams& params, std::string_view field, Constraint constraint) {
  if (params.reply.content) {
    refuse_field(field, fmt::format("cannot be combined with another constraint, in '{}'",
                                    params.constraint_field));
  }
  params.reply.content = std::move(constraint);
  params.constraint_field = field;
}

void read_response_format(const Json& format, CompletionParams& params) {
  constexpr std::string_view kField = "response_format";
  const std::string_view type = json_text(format, "type");
  if (type == "text" || (format.is_object() && format.empty())) return;
  if (type != "json_object" && type != "json_schema") {
    refuse_field(kField, R"(must have the "type" "text", "json_object" or "json_schema")");
  }
  // llama.cpp's clients put a schema beside the type.
  const Json& wrapper = json_member(format, "json_schema");
  const Json& schema = json_member(wrapper.is_null() ? format : wrapper, "schema");
  if (schema.is_null() && type == "json_schema") {
    refuse_field(kField, R"(needs "json_schema": {"name": ..., "schema": ...})");
  }
  set_constraint(params, kField,
                 {Constraint::Kind::json_schema,
                  schema.is_null() ? std::string(kAnyObjectSchema) : dump_json(schema)});
}

/// vLLM has each as `guided_NAME`, and as NAME inside `structured_outputs`.
void read_guided(Fields& fields, std::string_view prefix, CompletionParams& params) {
  using Kind = Constraint::Kind;
  constexpr auto kKinds =
      std::to_array<std::pair<std::string_view, Kind>>({{"json", Kind::json_schema},
                                                        {"regex", Kind::regex},
                                                        {"choice", Kind::choice},
                                                        {"grammar", Kind::ebnf}});
  for (const auto& [suffix, kind] : kKinds) {
    const std::string name = fmt::format("{}{}", prefix, suffix);
    const Json* value = fields.find(name);
    if (value == nullptr) continue;
    const std::string field = prefix.empty() ? "structured_outputs" : name;
    if (!value->is_string() && (kind == Kind::regex || kind == Kind::ebnf)) {
      refuse_field(field, fmt::format("must give the {} as a string", suffix));
    }
    const bool is_source = value->is_string() && kind != Kind::choice;
    set_constraint(params, field,
                   {kind, is_source ? value->get<std::string>() : dump_json(*value)});
  }
}

void read_structured_outputs(const Json& given, CompletionParams& params) {
  constexpr std::string_view kField = "structured_outputs";
  if (!given.is_object()) refuse_field(kField, "must be an object");
  Fields fields(given, kField);
  read_guided(fields, "", params);
  if (fields.flag("json_object").value_or(false)) {
    set_constraint(params, kField, {Constraint::Kind::json_schema, std::string(kAnyObjectSchema)});
  }
  fields.find("disable_fallback");
  for (const std::string& name : fields.unread()) {
    if (json_member(given, name) == false) continue;
    refuse_field(kField, fmt::format("has '{}', which is not supported", name));
  }
}

/// Every syntax must be able to write it unescaped.
bool is_tool_name(std::string_view name) {
  constexpr size_t kLongest = 128;
  return !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, [](char byte) {
    return static_cast<unsigned char>(byte) > ' ' &&
           std::string_view("\"\\<>[]{}").find(byte) == std::string_view::npos;
  });
}

void read_tools(const Json& given, ReplyPlan& plan) {
  if (!given.is_array() || given.size() > kMaxTools) {
    refuse_field("tools", fmt::format("must be an array of at most {} tools", kMaxTools));
  }
  for (const Json& entry : given) {
    const auto refuse = [&](std::string_view complaint) {
      refuse_field("tools", fmt::format("has an entry, at {}, {}", plan.tools.size(), complaint));
    };
    const Json& function = json_member(entry, "function");
    if (function.is_null()) refuse(R"(without "function"; no other type is supported)");
    Tool tool{.name = std::string(json_text(function, "name")),
              .parameters = R"({"properties": {}})"};
    if (!is_tool_name(tool.name)) {
      refuse("that needs a name of up to 128 bytes, without blanks, quotes or brackets");
    }
    if (plan.find_tool(tool.name) != nullptr) refuse("that repeats the name " + tool.name);
    if (const Json& parameters = json_member(function, "parameters"); !parameters.is_null()) {
      if (!parameters.is_object()) refuse("whose parameters are not a JSON schema");
      if (!parameters.empty()) tool.parameters = dump_json(parameters);
    }
    tool.strict = json_member(function, "strict") == true;
    plan.tools.push_back(std::move(tool));
  }
}

/// Keeps the tools that `choices` name, each as {"function": {"name": ...}}.
void keep_tools(std::span<const Json> choices, ReplyPlan& plan) {
  std::vector<std::string> names;
  if (choices.size() > kMaxTools) refuse_field("tool_choice", "names too many tools");
  for (const Json& choice : choices) {
    names.emplace_back(json_text(json_member(choice, "function"), "name"));
    if (plan.find_tool(names.back()) == nullptr) {
      refuse_field("tool_choice", "must name a function that is in 'tools'");
    }
  }
  std::erase_if(plan.tools,
                [&](const Tool& tool) { return std::ranges::count(names, tool.name) == 0; });
}

void read_tool_choice(const Json& choice, ReplyPlan& plan) {
  const Json& allowed = json_member(choice, "allowed_tools");
  if (const Json& listed = json_member(allowed, "tools"); listed.is_array()) {
    keep_tools(listed.get_ref<const Json::array_t&>(), plan);
    plan.must_call = json_text(allowed, "mode") == "required";
    // Only a grammar keeps the model from the other tools that it sees.
    for (Tool& tool : plan.tools) tool.strict = true;
  } else if (choice.is_object()) {
    keep_tools({&choice, 1}, plan);
    plan.must_call = true;
    plan.parallel_calls = false;
  } else if (choice == "required") {
    plan.must_call = true;
  } else if (choice != "auto") {
    refuse_field("tool_choice", R"(must be "none", "auto", "required" or a function)");
  }
  if (plan.must_call && plan.tools.empty()) refuse_field("tool_choice", "needs 'tools'");
}

}  // namespace

void read_reply_fields(Fields& fields, bool chat, CompletionParams& params) {
  if (const Json* format = fields.find("response_format")) read_response_format(*format, params);
  if (const Json* given = fields.find("structured_outputs"))
    read_structured_outputs(*given, params);
  read_guided(fields, "guided_", params);
  fields.find("guided_decoding_backend");

  ReplyPlan& plan = params.reply;
  plan.parallel_calls = fields.flag("parallel_tool_calls").value_or(true);
  const Json* tools = fields.find("tools");
  const Json* choice = fields.find("tool_choice");
  if (choice != nullptr && *choice == "none") return;
  if (tools != nullptr) read_tools(*tools, plan);
  if (choice != nullptr) read_tool_choice(*choice, plan);
  if (!chat && !plan.tools.empty()) refuse_field("tools", "is only for chat completions");
  if (plan.must_call) plan.content.reset();
}

}  // namespace tokenmill
