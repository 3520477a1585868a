#include "text/chat/conversation.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <set>

#include "base/json.h"
#include "text/chat/normalize.h"
#include "text/chat/tools.h"
#include "text/jinja/strings.h"

namespace tokenmill {
namespace jinja {
namespace {

constexpr auto kStandardRoles =
    std::to_array<std::string_view>({"system", "developer", "user", "assistant", "tool"});

/// Follows the content to be continued, to find its end in the output. It ends in a space so that
/// it also shows whether the template trims.
constexpr std::string_view kContinuationMark = "TOKENMILL_CONTINUES_HERE ";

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

  template <typename Visit>
  void for_each(Visit visit) const {
    require(value_.is<List>(), "an array");
    size_t index = 0;
    for (const Value& item : items_of(value_)) {
      visit(Field(item, fmt::format("{}[{}]", path_, index++)));
    }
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

/// None for an empty list, which clients send to mean no tools.
Value objects_or_none(const Field& list) {
  if (!list.given()) return None{};
  list.for_each([](const Field& item) { item.object(); });
  return list.value().truthy() ? list.value() : None{};
}

/// Standard roles are template text, because templates build special tokens from them.
Text read_role(const Field& role) {
  const std::string_view name = role.text().view();
  role.require(!name.empty(), "the name of a role");
  const auto* standard = std::ranges::find(kStandardRoles, name == "function" ? "tool" : name);
  return standard == kStandardRoles.end() ? role.text() : Text::borrow(*standard);
}

Text text_of_part(const Field& part) {
  if (part.value().is<Text>()) return part.text();
  const Field type = part["type"];
  const std::string_view name = type.text().view();
  if (name == "refusal") return part["refusal"].text();
  type.require(name == "text" || name == "input_text" || name == "output_text",
               fmt::format("\"text\": content of type \"{:.40}\" is not supported", name));
  return part["text"].text();
}

bool is_image_type(std::string_view type) {
  return type == "image" || type == "image_url" || type == "input_image";
}

/// Qwen's templates take any part that has one of these for a picture.
Dict& without_media_members(const Dict& part) {
  Dict& copy = Dict::create();
  for (const auto& [key, value] : part.entries()) {
    const std::string_view name = key.text().view();
    if (name != "image" && name != "image_url" && name != "video") copy.set(key, value);
  }
  return copy;
}

void read_parts(const Field& content, const Text& suffix, ChatMessage& message) {
  Values texts;
  Values parts;
  size_t joined_size = 0;
  content.for_each([&](const Field& given) {
    const bool is_object = given.value().is<const Dict*>();
    if (is_object && message.is("assistant") && given["type"].text().view() == "thinking") {
      message.reasoning = message.reasoning.value_or(Text()) + given["thinking"].text();
      return;
    }
    if (is_object && is_image_type(given["type"].text().view())) {
      given.require(message.is("user") || message.is("tool"),
                    "text: only a user's message or a tool's result may have an image");
      message.images.push_back({.offset = joined_size});
      parts.push_back(image_part());
      return;
    }
    joined_size += texts.empty() ? 0 : 1;
    texts.push_back(text_of_part(given));
    joined_size += texts.back().text().size();
    Dict& part = Dict::create();
    if (is_object) part.update(without_media_members(given.object()));
    part.set("type", Text::borrow("text"));
    part.set("text", texts.back());
    parts.push_back(&part);
  });
  message.text = join(Text::borrow("\n"), texts.span()) + suffix;
  if (parts.empty()) return;
  if (const Value* last = parts.back().dict().find("text")) {
    parts.back() = with_member(parts.back().dict(), "text", last->text() + suffix);
  } else {
    content.require(suffix.empty(), "ended by text to continue the final message");
  }
  message.parts = as_list(parts);
}

void read_content(const Field& given, bool is_continued, ChatMessage& message) {
  const Text suffix = Text::borrow(is_continued ? kContinuationMark : "");
  const Field content = given["content"];
  if (content.value().is<Text>()) {
    message.text = content.text() + suffix;
  } else if (content.value().is<List>()) {
    read_parts(content, suffix, message);
  } else if (content.given()) {
    content.require(message.is("tool"), "a string or an array of text parts");
    message.text = json_text_of(content.value());
  } else {
    content.require(!is_continued, "given to continue the final message");
    // Without even a null, the text is likely under a misspelt name.
    content.require(
        given.object().find("content") != nullptr || (!message.is("user") && !message.instructs()),
        "a string or an array of text parts");
    message.has_content = false;
    if (given["refusal"].value().is<Text>()) message.text = given["refusal"].text();
  }
}

/// Empty if there is none.
Text read_id(const Field& id) {
  if (!id.given()) return {};
  return id.value().is_integral() ? json_text_of(id.value()) : id.text();
}

/// The older API, and transformers too, have the function's members in the call itself.
ToolCall read_call(const Field& call) {
  const Field function = call["function"].given() ? call["function"] : call;
  return {&call.object(), &function.object(), read_id(call["id"]), function["name"].text(),
          function["arguments"].value()};
}

ChatMessage read_message(const Field& given, bool is_continued) {
  ChatMessage message = {.role = read_role(given["role"]), .fields = &given.object()};
  read_content(given, is_continued, message);
  if (message.is("tool")) message.call_id = read_id(given["tool_call_id"]);
  if (!message.is("assistant")) return message;
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const Field reasoning = given[name];
    if (reasoning.value().is<Text>() && message.reasoning.value_or(Text()).empty()) {
      message.reasoning = reasoning.text();
    }
  }
  if (const Field calls = given["tool_calls"]; calls.given()) {
    calls.for_each([&](const Field& call) { message.calls.push_back(read_call(call)); });
  } else if (given["function_call"].given()) {
    message.calls.push_back(read_call(given["function_call"]));
  }
  return message;
}

/// The nearest effort that the template takes. An unknown word has none.
std::optional<Text> effort_for(const Text& effort, const TemplateTraits& traits) {
  if (traits.refused_efforts.empty()) return effort;
  const auto* wanted = std::ranges::find(kReasoningEfforts, effort.view());
  if (wanted == kReasoningEfforts.end()) return std::nullopt;
  const char* const* nearest = nullptr;
  for (const char* const& level : kReasoningEfforts) {
    if (traits.refused_efforts.contains(level)) continue;
    // Any effort above none asks for some reasoning.
    if (nearest == nullptr || (nearest == kReasoningEfforts.begin() && wanted != nearest) ||
        std::abs(&level - wanted) < std::abs(nearest - wanted)) {
      nearest = &level;
    }
  }
  return Text::borrow(*nearest);
}

}  // namespace
}  // namespace jinja

Conversation::Conversation(const Json& request) {
  if (!request.is_object()) fail<UsageError>("the request must be a JSON object");
  const auto field = [&](const char* name) { return jinja::request_field(request, name); };

  const jinja::Field messages = field("messages");
  messages.require(messages.value().is<jinja::List>() && messages.value().truthy(),
                   "an array of at least one message");
  continues_ = field("continue_final_message").flag(false);
  int images = 0;
  size_t remaining = length_of(messages.value());
  messages.for_each([&](const jinja::Field& message) {
    messages_.push_back(jinja::read_message(message, --remaining == 0 && continues_));
    for (jinja::ImagePlace& image : messages_.back().images) image.number = images++;
  });

  if (const jinja::Field effort = field("reasoning_effort"); effort.given())
    effort_ = effort.text();
  if (const jinja::Field kwargs = field("chat_template_kwargs"); kwargs.given()) {
    for (const char* name : {"messages", "tools", "documents", "add_generation_prompt",
                             "continue_final_message", "chat_template"}) {
      kwargs[name].require(!kwargs[name].given(), "left out: it is not a template's own variable");
    }
    variables_.update(jinja::without_nulls(kwargs.object()));
  }
  const jinja::Value tools = jinja::objects_or_none(field("tools"));
  if (tools.truthy()) tools_ = items_of(tools);
  variables_.set("documents", jinja::objects_or_none(field("documents")));

  const jinja::Field add_prompt = field("add_generation_prompt");
  add_prompt.require(!continues_ || !add_prompt.flag(false), "false with continue_final_message");
  variables_.set("add_generation_prompt", add_prompt.flag(!continues_));
}

void Conversation::define_reasoning(jinja::Dict& variables, const TemplateTraits& traits) const {
  if (effort_) {
    if (const auto effort = jinja::effort_for(*effort_, traits))
      variables.set("reasoning_effort", *effort);
  }
  if (traits.thinking_switch.empty()) return;
  if (const jinja::Value* given = variables_.find("enable_thinking")) {
    variables.set(traits.thinking_switch, *given);
  } else if (effort_) {
    variables.set(traits.thinking_switch, effort_->view() != "none");
  }
}

std::vector<int> Conversation::define(jinja::Dict& variables, const TemplateTraits& traits) const {
  define_reasoning(variables, traits);
  variables.update(variables_);

  jinja::Values tools;
  for (const jinja::Value& tool : tools_) tools.push_back(completed_tool(tool, traits));
  const bool is_null = tools.empty() && traits.null_tools;
  variables.set("tools", is_null ? jinja::Value(jinja::None{}) : as_list(tools));

  std::vector<jinja::ChatMessage> messages = messages_;
  const bool knows_developer = traits.names("developer");
  std::set<std::string_view> roles(jinja::kStandardRoles.begin(), jinja::kStandardRoles.end());
  for (size_t i = 0; i < messages.size(); ++i) {
    jinja::Text& role = messages[i].role;
    if (role.view() == "developer" && !knows_developer) role = jinja::Text::borrow("system");
    if (!traits.other_roles && roles.insert(role.view()).second && !traits.names(role.view())) {
      fail<UsageError>(R"(messages[{}].role must be one that the chat template has, not "{:.40}")",
                       i, role.view());
    }
  }
  jinja::Values values;
  std::vector<int> images;
  for (const jinja::ChatMessage& message : normalized(std::move(messages), tools_, traits)) {
    values.push_back(message_value(message, traits));
    for (const jinja::ImagePlace& image : message.images) images.push_back(image.number);
  }
  variables.set("messages", as_list(values));
  return images;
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
