// A conversation's messages, between the request and the template. All lives in the jinja::Arena.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"
#include "text/chat/traits.h"
#include "text/jinja/value.h"

namespace tokenmill::jinja {

struct ToolCall {
  const Dict* fields;    ///< As they came.
  const Dict* function;  ///< The same.
  Text id;               ///< Empty if it has none.
  Text name;
  Value arguments;
};

struct ImagePlace {
  size_t offset;  ///< In its message's text.
  int number;     ///< Among the request's images.
};

struct ChatMessage {
  bool is(std::string_view other) const { return role.view() == other; }
  bool instructs() const { return is("system") || is("developer"); }

  void set_text(const Text& other) {
    text = other;
    parts.reset();
  }

  /// Images keep their places in the old text.
  void prepend(const Text& start) {
    for (ImagePlace& image : images) image.offset += start.size();
    set_text(start + text);
  }

  Text role;
  Text text;
  bool has_content = true;
  std::optional<List> parts;  ///< If `text` was joined from them.
  std::vector<ImagePlace> images;
  std::optional<Text> reasoning;
  std::vector<ToolCall> calls;
  Text call_id;                  ///< Of a result; empty if it has none.
  std::optional<Text> name;      ///< To be added to a result.
  const Dict* fields = nullptr;  ///< As they came. Null in a message that was added.
};

/// As transformers gives it to a template.
Value image_part();

/// A copy whose strings and keys are request text.
Value from_json(const Json& json);

/// As `tojson` writes it.
Text json_text_of(const Value& value);

const Dict* with_member(const Dict& dict, std::string_view key, const Value& value);

/// A call's arguments as an object. Text that was cut is closed, and other text becomes a member.
const Dict& arguments_object(const ToolCall& call);

/// The message as the template wants it.
Value message_value(const ChatMessage& message, const TemplateTraits& traits);

}  // namespace tokenmill::jinja
