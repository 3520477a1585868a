#include "text/chat/tools.h"

#include "text/jinja/print.h"

namespace tokenmill::jinja {
namespace {

const Dict* object_member(const Dict& dict, std::string_view key) {
  const Value* member = dict.find(key);
  return member != nullptr ? member->object<const Dict>() : nullptr;
}

const Dict* with_text_defaults(const Dict& properties) {
  Dict& result = Dict::create();
  result.update(properties);
  for (const auto& [name, value] : properties.entries()) {
    const Dict* schema = value.object<const Dict>();
    if (schema == nullptr ||
        (schema->find("enum") == nullptr && schema->find("oneOf") == nullptr)) {
      continue;
    }
    if (const Value* usual = schema->find("default"); usual != nullptr && !usual->is<Text>()) {
      result.set(name, with_member(*schema, "default", json_text_of(*usual)));
    }
  }
  return &result;
}

Text keyword_arguments(const Dict& arguments) {
  TextBuilder& out = TextBuilder::create();
  std::string_view separator;
  for (const auto& [key, value] : arguments.entries()) {
    out << std::exchange(separator, ", ") << key.text() << "=";
    out << (value.is<Text>() ? json_text_of(value) : to_repr(value));
  }
  return out.text();
}

}  // namespace

Value completed_tool(const Value& tool, const TemplateTraits& traits) {
  const Dict* function = object_member(tool.dict(), "function");
  if (function == nullptr) return tool;
  const Value* description = function->find("description");
  if (!traits.undescribed_tools && (description == nullptr || description->is<None>())) {
    function = with_member(*function, "description", Text());
  }
  const Dict* parameters = object_member(*function, "parameters");
  const Dict* properties =
      parameters != nullptr ? object_member(*parameters, "properties") : nullptr;
  if (properties == nullptr ? !traits.tools_without_parameters : !traits.any_default) {
    if (parameters == nullptr)
      parameters = with_member(Dict::create(), "type", Text::borrow("object"));
    properties = properties != nullptr ? with_text_defaults(*properties) : &Dict::create();
    function =
        with_member(*function, "parameters", with_member(*parameters, "properties", properties));
  }
  return with_member(tool.dict(), "function", function);
}

Text tools_as_text(std::span<const Value> tools, const ReplySyntax& syntax) {
  TextBuilder& out = TextBuilder::create();
  out << "You can call these tools:\n\n";
  for (const Value& tool : tools) {
    const Dict* function = object_member(tool.dict(), "function");
    out << json_text_of(function != nullptr ? Value(function) : tool) << "\n";
  }
  const ToolCall example = {
      .name = Text::borrow("tool_name"),
      .arguments = with_member(Dict::create(), "parameter_name", Text::borrow("value"))};
  out << "\nTo call a tool, reply in exactly this form:\n"
      << calls_as_text({&example, 1}, syntax, 0);
  return out.text();
}

Text calls_as_text(std::span<const ToolCall> calls, const ReplySyntax& syntax,
                   size_t first_number) {
  const CallSpelling& spelling = syntax.spelling;
  TextBuilder& out = TextBuilder::create();
  out << spelling.start;
  for (size_t i = 0; i < calls.size(); ++i) {
    const Dict& arguments = arguments_object(calls[i]);
    out << (i > 0 ? spelling.separator : "") << spelling.before_name << calls[i].name;
    if (spelling.numbered) out << fmt::format(":{}", first_number + i);
    out << spelling.after_name;
    out << (syntax.form == CallForm::python_list ? keyword_arguments(arguments)
                                                 : json_text_of(&arguments));
    out << spelling.after_arguments;
  }
  return (out << spelling.end).text();
}

}  // namespace tokenmill::jinja
