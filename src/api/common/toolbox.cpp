#include "api/common/toolbox.h"

#include <algorithm>

#include "base/json_member.h"
#include "base/strings.h"

namespace tokenmill {
namespace {

constexpr size_t kMaxTools = 512;

/// Every syntax must be able to write it unescaped.
bool is_tool_name(std::string_view name) {
  constexpr size_t kLongest = 128;
  return !name.empty() && name.size() <= kLongest && std::ranges::all_of(name, [](char byte) {
    return static_cast<unsigned char>(byte) > ' ' &&
           std::string_view("\"\\<>[]{}").find(byte) == std::string_view::npos;
  });
}

bool may_describe_object(const Json& schema) {
  const Json& type = json_member(schema, "type");
  // A value that is no array iterates as itself.
  return schema.is_object() &&
         (type.is_null() || std::find(type.begin(), type.end(), "object") != type.end());
}

/// The text of an object's `input`, or of its only member.
std::optional<std::string> wrapped_input(const std::string& arguments) {
  Json parsed;
  try {
    parsed = parse_json(arguments, "arguments");
  } catch (const UsageError&) {
    return std::nullopt;
  }
  const Json& input =
      parsed.is_object() && parsed.size() == 1 ? parsed.front() : json_member(parsed, "input");
  return input.is_string() ? std::optional(input.get<std::string>()) : std::nullopt;
}

}  // namespace

std::string ToolName::flat() const {
  return space.empty() || space.ends_with("__") ? space + name : space + "__" + name;
}

ToolName find_called_tool(const std::vector<ToolName>& tools, std::string_view called) {
  const auto exact = std::ranges::find(tools, called, &ToolName::flat);
  if (exact != tools.end()) return *exact;
  // Descriptions speak of a namespace's tools by their own names, and so may the model.
  if (std::ranges::count(tools, called, &ToolName::name) != 1) return {std::string(called)};
  return *std::ranges::find(tools, called, &ToolName::name);
}

std::string custom_tool_arguments(std::string_view input) {
  return fmt::format(R"({{"input": {}}})", dump_json(input));
}

std::string custom_tool_input(const std::string& arguments) {
  if (std::optional<std::string> input = wrapped_input(arguments)) return std::move(*input);
  // The cut may lie inside an escape, of which a surrogate pair is the longest.
  constexpr size_t kLongestEscape = 12;
  for (size_t cut = 0; cut < std::min(kLongestEscape, arguments.size()); ++cut) {
    const std::string closed = arguments.substr(0, arguments.size() - cut) + "\"}";
    if (std::optional<std::string> input = wrapped_input(closed)) return std::move(*input);
  }
  return arguments;
}

ToolChoice::Mode ToolChoice::mode_of(const Json& word) {
  if (word == "none") return Mode::none;
  if (word == "required") return Mode::required;
  if (word != "auto") {
    refuse_field("tool_choice", R"(must be "none", "auto", "required" or a function)");
  }
  return Mode::automatic;
}

void Toolbox::add_function(ToolName name, std::string_view description, const Json& parameters,
                           bool strict) {
  if (tools_.size() == kMaxTools) {
    refuse_field("tools", fmt::format("must be an array of at most {} tools", kMaxTools));
  }
  const auto refuse = [&](std::string_view complaint) {
    refuse_field("tools", fmt::format("has an entry, at {}, {}", tools_.size(), complaint));
  };
  Tool tool{.name = name.flat(), .parameters = R"({"properties": {}})", .strict = strict};
  if (name.name.empty() || !is_tool_name(tool.name)) {
    refuse("that needs a name of up to 128 bytes, without blanks, quotes or brackets");
  }
  if (std::ranges::count(tools_, tool.name, &Tool::name) > 0) {
    refuse("that repeats the name " + tool.name);
  }
  if (!parameters.is_null() && !may_describe_object(parameters)) {
    refuse_field("tools", fmt::format("has the tool {}, whose parameters must be an object: a JSON "
                                      R"(schema with the "type" "object")",
                                      tool.name));
  }
  Json function = {{"name", tool.name}, {"description", description}};
  if (parameters.empty()) {
    function["parameters"] = {{"type", "object"}, {"properties", Json::object()}};
  } else {
    function["parameters"] = parameters;
    tool.parameters = dump_json(parameters);
  }
  definitions_.push_back({{"type", "function"}, {"function", std::move(function)}});
  tools_.push_back(std::move(tool));
  names_.push_back(std::move(name));
}

void Toolbox::add_custom(ToolName name, std::string_view description, const Json& grammar) {
  const std::string_view syntax = json_text(grammar, "syntax");
  const std::string_view definition = json_text(grammar, "definition");
  Json input = {{"type", "string"}};
  if (syntax == "regex") {
    input["pattern"] = fmt::format("^(?:{})$", definition);
  } else if (syntax == "lark") {
    input["description"] = fmt::format("Text in this Lark grammar:\n{}", trimmed(definition));
    has_lark_ = true;
  } else if (!grammar.is_null()) {
    refuse_field("tools", R"(has a grammar whose "syntax" is neither "regex" nor "lark")");
  }
  const Json parameters = {{"type", "object"},
                           {"properties", {{"input", std::move(input)}}},
                           {"required", Json::array({"input"})}};
  name.custom = true;
  add_function(std::move(name), description, parameters, syntax == "regex");
}

void Toolbox::leave_out(std::string_view type) {
  constexpr size_t kMostTypes = 16;
  constexpr size_t kLongestType = 64;
  if (left_out_.size() == kMostTypes) return;
  left_out_.push_back(fmt::format("tools.{}", type.substr(0, kLongestType)));
}

void Toolbox::offer(const ToolChoice& choice, ReplyPlan& plan, Omissions& omissions) const {
  std::vector<std::string>& ignored = omissions.ignored_fields;
  ignored.insert(ignored.end(), left_out_.begin(), left_out_.end());
  if (choice.mode == ToolChoice::Mode::none) return;
  if (has_lark_) omissions.unenforced.emplace_back("lark");
  plan.tools = tools_;
  plan.must_call = choice.mode == ToolChoice::Mode::required;
  plan.parallel_calls = choice.parallel;
  if (choice.allowed) {
    if (choice.allowed->size() > kMaxTools) refuse_field("tool_choice", "names too many tools");
    std::vector<std::string> kept;
    for (const std::string& name : *choice.allowed) {
      if (plan.find_tool(kept.emplace_back(find_called_tool(names_, name).flat())) == nullptr) {
        refuse_field("tool_choice", "must name a function that is in 'tools'");
      }
    }
    std::erase_if(plan.tools,
                  [&](const Tool& tool) { return std::ranges::count(kept, tool.name) == 0; });
    plan.restricts_tools = true;
  }
  if (!plan.must_call) return;
  if (plan.tools.empty()) refuse_field("tool_choice", "needs 'tools' that the client runs");
  plan.content.reset();
}

}  // namespace tokenmill
