#include "text/chat/conversation.h"

#include <array>

#include "base/json.h"
#include "text/jinja/strings.h"

namespace tokenmill {
namespace jinja {
namespace {

constexpr auto kStandardRoles = std::to_array<std::string_view>(
    {"system", "developer", "user", "assistant", "tool", "function"});

/// Follows the content to be continued, to find its end in the output. It ends in a space so that
/// it also shows whether the template trims.
constexpr std::string_view kContinuationMark = "TOKENMILL_CONTINUES_HERE ";

/// A copy in the current Arena. Its strings and keys are request text.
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

/// A value of the request with its path, for messages. Null and absent are the same.
class Field {
 public:
  Field(const Value& value, std::string path) : value_(value), path_(std::move(path)) {}

  const Value& value() const { return value_; }
  bool given() const { return !value_.is<None>(); }

  void require(bool condition, std::string_view what) const {
    if (!condition) fail<UsageError>("{} must be {}", path_, what);
  }

  const Dict& object() const {
    require(value_.is<const Dict*>(), "an object");
    return value_.dict();
  }

  const Text& text() const {
    require(value_.is<Text>(), "a string");
    return value_.text();
  }

  bool flag(bool fallback) const {
    require(!given() || value_.is<bool>(), "true or false");
    return given() ? value_.truthy() : fallback;
  }

  Field operator[](std::string_view key) const {
    const Value* member = object().find(key);
    return {member == nullptr ? None{} : *member, fmt::format("{}.{}", path_, key)};
  }

  /// The list of `convert(element)`.
  template <typename Convert>
  List map(Convert convert) const {
    require(value_.is<List>(), "an array");
    Values converted;
    converted.reserve(length_of(value_));
    for (const Value& item : items_of(value_)) {
      converted.push_back(convert(Field(item, fmt::format("{}[{}]", path_, converted.size()))));
    }
    return as_list(converted);
  }

 private:
  Value value_;
  std::string path_;
};

Field request_field(const Json& request, const char* name) {
  const auto found = request.find(name);
  return {found == request.end() ? None{} : from_json(*found), name};
}

Dict& without_nulls(const Dict& dict) {
  Dict& copy = Dict::create();
  copy.reserve(dict.size());
  for (const auto& [key, value] : dict.entries()) {
    if (!value.is<None>()) copy.set(key, value);
  }
  return copy;
}

const Dict* with_member(const Dict& dict, std::string_view key, const Value& value) {
  Dict& copy = Dict::create();
  copy.update(dict);
  copy.set(key, value);
  return &copy;
}

/// None for an empty list, which clients send to mean no tools.
Value objects_or_none(const Field& list) {
  if (!list.given()) return None{};
  const Value objects = list.map([](const Field& item) { return &item.object(); });
  return objects.truthy() ? objects : None{};
}

/// Standard roles are template text, because templates build special tokens from them.
Text role_for_template(const Field& role, const MessageStyle& style) {
  const std::string_view name = role.text().view();
  role.require(!name.empty(), "the name of a role");
  if (name == "developer" && !style.knows_developer) return Text::borrow("system");
  const auto standard = std::find(kStandardRoles.begin(), kStandardRoles.end(), name);
  return standard == kStandardRoles.end() ? role.text() : Text::borrow(*standard);
}

Value text_of_part(const Field& part) {
  if (part.value().is<Text>()) return part.value();
  const Field type = part["type"];
  const std::string_view name = type.text().view();
  if (name == "refusal") return part["refusal"].text();
  type.require(name == "text" || name == "input_text" || name == "output_text",
               fmt::format("\"text\": content of type \"{:.40}\" is not supported", name));
  return part["text"].text();
}

Value content_for_template(const Field& content, bool keeps_parts, const Text& suffix) {
  if (content.value().is<Text>()) return content.text() + suffix;
  content.require(content.value().is<List>(), "a string or an array of text parts");
  const auto texts = items_of(content.map(text_of_part));
  if (!keeps_parts || texts.empty()) return join(Text::borrow("\n"), texts) + suffix;
  Values parts;
  for (size_t i = 0; i < texts.size(); ++i) {
    Dict& part = Dict::create();
    const Value& given = content.value().sequence()->data[i];
    if (given.is<const Dict*>()) part.update(given.dict());
    part.set("type", Text::borrow("text"));
    part.set("text", i + 1 == texts.size() ? texts[i].text() + suffix : texts[i]);
    parts.push_back(&part);
  }
  return as_list(parts);
}

/// Text that is no JSON object stays text: models write such calls, and clients send them back.
Value parsed_arguments(const Field& arguments) {
  if (!arguments.given()) return &Dict::create();
  if (arguments.value().is<const Dict*>()) return arguments.value();
  if (strip(arguments.text(), Side::kBoth).empty()) return &Dict::create();
  Json parsed;
  try {
    parsed = parse_json(arguments.text().view(), "arguments");
  } catch (const UsageError&) {
    return arguments.value();
  }
  return parsed.is_object() ? from_json(parsed) : arguments.value();
}

Value tool_call_for_template(const Field& call, const MessageStyle& style) {
  const Field function = call["function"];
  if (!function.given()) return call.value();
  function["name"].text();
  const Value arguments = parsed_arguments(function["arguments"]);
  if (style.needs_argument_text) return call.value();
  return with_member(call.object(), "function",
                     with_member(function.object(), "arguments", arguments));
}

/// Clients and templates name the reasoning differently; transformers supplies these two names.
Dict& with_reasoning_aliases(Dict& message) {
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    if (const Value* reasoning = message.find(name)) {
      Dict& aliased = Dict::create();
      aliased.set("thinking", *reasoning);
      aliased.update(message);
      aliased.set("reasoning_content", *reasoning);
      return aliased;
    }
  }
  return message;
}

Value message_for_template(const Field& message, const MessageStyle& style, bool is_continued) {
  Dict& result = without_nulls(message.object());
  const Text role = role_for_template(message["role"], style);
  result.set("role", role);
  const Field content = message["content"];
  if (content.given()) {
    result.set("content",
               content_for_template(content, style.roles_with_parts.contains(role.view()),
                                    Text::borrow(is_continued ? kContinuationMark : "")));
  } else {
    content.require(!is_continued, "given to continue the final message");
    content.require(role.view() != "user" && role.view() != "system" && role.view() != "developer",
                    "a string or an array of text parts");
    if (style.needs_content) result.set("content", Text());
  }
  if (const Field calls = message["tool_calls"]; calls.given()) {
    result.set("tool_calls",
               calls.map([&](const Field& call) { return tool_call_for_template(call, style); }));
  }
  return &with_reasoning_aliases(result);
}

}  // namespace
}  // namespace jinja

Conversation::Conversation(const Json& request) {
  if (!request.is_object()) fail<UsageError>("the request must be a JSON object");
  const auto field = [&](const char* name) { return jinja::request_field(request, name); };

  const jinja::Field messages = field("messages");
  messages.require(messages.value().is<jinja::List>() && messages.value().truthy(),
                   "an array of at least one message");
  messages_ = items_of(messages.value());

  if (const jinja::Field effort = field("reasoning_effort"); effort.given()) {
    variables_.set("reasoning_effort", effort.text());
  }
  if (const jinja::Field kwargs = field("chat_template_kwargs"); kwargs.given()) {
    for (const char* name : {"messages", "tools", "documents", "add_generation_prompt",
                             "continue_final_message", "chat_template"}) {
      kwargs[name].require(!kwargs[name].given(), "left out: it is not a template's own variable");
    }
    variables_.update(jinja::without_nulls(kwargs.object()));
  }
  variables_.set("tools", jinja::objects_or_none(field("tools")));
  variables_.set("documents", jinja::objects_or_none(field("documents")));

  continues_ = field("continue_final_message").flag(false);
  const jinja::Field add_prompt = field("add_generation_prompt");
  add_prompt.require(!continues_ || !add_prompt.flag(false), "false with continue_final_message");
  variables_.set("add_generation_prompt", add_prompt.flag(!continues_));
}

std::vector<MessageStyle> Conversation::styles_to_try(const MessageStyle& usual) const {
  bool lacks_content = false;
  bool has_calls = false;
  bool has_parts = false;
  for (const jinja::Value& value : messages_) {
    if (!value.is<const jinja::Dict*>()) continue;  // define() reports it.
    const jinja::Field message(value, "");
    lacks_content = lacks_content || !message["content"].given();
    has_calls = has_calls || message["tool_calls"].given();
    has_parts = has_parts || message["content"].value().is<jinja::List>();
  }
  std::vector styles = {usual};
  if (lacks_content) styles.emplace_back(usual).needs_content = true;
  if (has_calls) styles.emplace_back(MessageStyle(styles.back())).needs_argument_text = true;
  if (has_parts) {
    styles.emplace_back(usual).roles_with_parts.insert(kRolesWithParts.begin(),
                                                       kRolesWithParts.end());
  }
  return styles;
}

void Conversation::define(jinja::Dict& variables, const MessageStyle& style) const {
  variables.update(variables_);
  const jinja::Field messages(jinja::List{messages_.data(), messages_.size()}, "messages");
  size_t remaining = messages_.size();
  variables.set("messages", messages.map([&](const jinja::Field& message) {
    return jinja::message_for_template(message, style, --remaining == 0 && continues_);
  }));
}

jinja::Text Conversation::finish(const jinja::Text& rendered) const {
  if (!continues_) return rendered;
  const std::string_view mark = jinja::kContinuationMark;
  const size_t end = rendered.view().rfind(mark.substr(0, mark.size() - 1));
  if (end == jinja::kNotFound) {
    fail<UsageError>("continue_final_message cannot be used: the chat template drops that content");
  }
  const jinja::Text prompt = rendered.slice(0, end);
  return rendered.view().substr(end).starts_with(mark) ? prompt
                                                       : strip(prompt, jinja::Side::kRight);
}

}  // namespace tokenmill
