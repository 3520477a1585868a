#include "text/chat/message.h"

#include <algorithm>
#include <array>

#include "base/json.h"
#include "text/jinja/print.h"
#include "text/jinja/strings.h"
#include "text/reply/literal_reader.h"

namespace tokenmill::jinja {
namespace {

constexpr auto kReasoningFields =
    std::to_array<std::string_view>({"thinking", "reasoning_content", "reasoning"});

/// Null if `text` is not JSON of an object, nor a string that holds such JSON.
const Dict* parsed_object(std::string_view text) {
  if (trimmed(text).empty() || trimmed(text) == "null") return &Dict::create();
  Json parsed;
  try {
    parsed = parse_json(text, "arguments");
    if (parsed.is_string()) parsed = parse_json(parsed.get<std::string>(), "arguments");
  } catch (const UsageError&) {
    return nullptr;
  }
  return parsed.is_object() ? &from_json(parsed).dict() : nullptr;
}

Value arguments_value(const ToolCall& call, const TemplateTraits& traits) {
  if (const Text* text = call.arguments.get<Text>()) {
    const Dict* object = parsed_object(text->view());
    if (object == nullptr ? traits.cut_arguments : trimmed(text->view()).starts_with('{')) {
      // Clients that rewrite arguments leave no line break or escaped letter, and then the
      // template's spelling is likelier to be the model's. Text that has one is its own, and so in
      // the cache.
      const bool is_own = traits.verbatim_arguments && (text->view().find('\n') != kNotFound ||
                                                        text->view().find("\\u") != kNotFound);
      if (object == nullptr || is_own || !traits.object_arguments) return *text;
    }
    if (object != nullptr && traits.object_arguments) return object;
  }
  const Value object = &arguments_object(call);
  return traits.object_arguments ? object : json_text_of(object);
}

Value call_value(const ToolCall& call, const TemplateTraits& traits) {
  Dict& result = Dict::create();
  result.update(*call.fields);
  result.set("id", call.id);
  result.set("type", Text::borrow("function"));
  result.set("function", with_member(*call.function, "arguments", arguments_value(call, traits)));
  return &result;
}

Value content_part(std::string_view type, const Text& text) {
  Dict& part = Dict::create();
  part.set("type", Text::borrow(type));
  part.set(type, text);
  return &part;
}

Value parts_around_images(const ChatMessage& message) {
  Values parts;
  size_t done = 0;
  const auto add_text = [&](size_t end) {
    if (done < end) parts.push_back(content_part("text", message.text.slice(done, end)));
    done = end;
  };
  for (const ImagePlace& image : message.images) {
    add_text(image.offset);
    parts.push_back(image_part());
  }
  add_text(message.text.size());
  return as_list(parts);
}

/// Undefined if the template wants none.
Value content_value(const ChatMessage& message, const TemplateTraits& traits) {
  if (!message.images.empty()) return message.parts ? *message.parts : parts_around_images(message);
  if (message.reasoning && !message.reasoning->empty() && !traits.reasoning_fields) {
    Values parts;
    parts.push_back(content_part("thinking", *message.reasoning));
    if (!message.text.empty()) parts.push_back(content_part("text", message.text));
    return as_list(parts);
  }
  const bool lacks = !message.has_content || !traits.empty_beside_calls;
  if (lacks && message.text.empty() && !message.calls.empty()) {
    if (traits.no_content == TemplateTraits::NoContent::absent) return Undefined{};
    if (traits.no_content == TemplateTraits::NoContent::null) return None{};
  }
  if (message.parts && traits.roles_with_parts.contains(message.role.view())) return *message.parts;
  if (traits.string_content) return message.text;
  return make_list(std::array{content_part("text", message.text)});
}

}  // namespace

Value image_part() {
  return with_member(Dict::create(), "type", Text::borrow("image"));
}

Value from_json(const Json& json) {
  Arena::descend();
  if (json.is_string()) return Text::copy(json.get_ref<const std::string&>(), Origin::kRequest);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    return LargeInteger{json.get<uint64_t>()};
  }
  if (json.is_number()) return json.get<int64_t>();
  if (json.is_array()) {
    Values items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(from_json(item));
    return as_list(items);
  }
  if (!json.is_object()) return None{};
  Dict& dict = Dict::create();
  dict.reserve(json.size());
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    dict.set(Value(Text::copy(key, Origin::kRequest)), from_json(value));
  }
  return &dict;
}

const Dict* with_member(const Dict& dict, std::string_view key, const Value& value) {
  Dict& copy = Dict::create();
  copy.update(dict);
  copy.set(key, value);
  return &copy;
}

Text json_text_of(const Value& value) {
  return to_json_text(value,
                      {.item_separator = Text::borrow(", "), .key_separator = Text::borrow(": ")});
}

const Dict& arguments_object(const ToolCall& call) {
  if (call.arguments.is<const Dict*>()) return call.arguments.dict();
  if (call.arguments.is<None>()) return Dict::create();
  if (const Text* text = call.arguments.get<Text>()) {
    if (const Dict* object = parsed_object(text->view())) return *object;
    Arena::spend(text->size());
    const std::optional<std::string> json = literal_as_json(text->view(), ValueTypes::any(), true);
    if (json && json->starts_with('{')) {
      if (const Dict* object = parsed_object(*json)) return *object;
    }
  }
  return *with_member(Dict::create(), "arguments", call.arguments);
}

Value message_value(const ChatMessage& message, const TemplateTraits& traits) {
  Dict& result = Dict::create();
  result.set("role", message.role);
  if (const Value content = content_value(message, traits); !content.is<Undefined>()) {
    result.set("content", content);
  }
  if (message.fields != nullptr) {
    for (const auto& [key, value] : message.fields->entries()) {
      const std::string_view name = key.text().view();
      const bool is_rewritten = name == "role" || name == "content" || name == "tool_calls" ||
                                name == "function_call" ||
                                std::ranges::count(kReasoningFields, name) > 0;
      if (!is_rewritten && !value.is<None>()) result.set(key, value);
    }
  }
  if (message.reasoning) {
    for (const std::string_view name : kReasoningFields) result.set(name, *message.reasoning);
  }
  if (!message.calls.empty()) {
    Values calls;
    for (const ToolCall& call : message.calls) calls.push_back(call_value(call, traits));
    result.set("tool_calls", as_list(calls));
  }
  if (!message.call_id.empty()) result.set("tool_call_id", message.call_id);
  if (message.name && result.find("name") == nullptr) result.set("name", *message.name);
  return &result;
}

}  // namespace tokenmill::jinja
