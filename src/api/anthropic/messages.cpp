#include "api/anthropic/messages.h"

#include <algorithm>
#include <utility>

#include "api/common/images.h"
#include "api/common/packed_reasoning.h"

namespace tokenmill::anthropic {
namespace {

/// Calls `visit` with each block of the member `name`, and its type. A string is one text block.
template <typename Visit>
void visit_blocks(Fields& holder, std::string_view name, const Visit& visit) {
  const std::string path = holder.path_of(name);
  if (const Json* given = holder.find(name); given != nullptr && given->is_string()) {
    const Json text = {{"text", *given}};
    Fields block = Fields::at(text, path);
    visit(block, "text");
    return;
  }
  size_t index = 0;
  for (const Json& entry : holder.array(name)) {
    Fields block = Fields::at(entry, fmt::format("{}[{}]", path, index++));
    visit(block, block.required_text("type"));
  }
}

void read_blocks(Fields& holder, std::string_view name, Content& content);

void read_image(Fields& block, Content& content) {
  std::optional<Fields> source = block.object("source");
  if (!source) block.refuse("source", "is required");
  const std::string form = source->required_text("type");
  if (form == "url") {
    content.add_image(image_from_url(source->required_text("url"), source->path_of("url")));
  } else if (form == "base64") {
    content.add_image(image_from_base64(source->required_text("data"), source->path_of("data")));
  } else {
    content.add_other(*source, form);
  }
}

void read_block(Fields& block, std::string_view type, Content& content) {
  if (type == "text") return content.add_text(block.required_text("text"));
  if (type == "tool_reference") return content.add_text(block.required_text("tool_name"));
  if (type == "image" && content.takes_images()) return read_image(block, content);
  const std::string title = block.text("title").value_or("");
  if (type == "search_result") {
    content.add_text(title);
    content.add_text(block.text("source").value_or(""));
    return read_blocks(block, "content", content);
  }
  if (std::optional<Fields> source = type == "document" ? block.object("source") : std::nullopt) {
    const std::string form = source->required_text("type");
    if (form == "text" || form == "content") {
      content.add_text(title);
      content.add_text(block.text("context").value_or(""));
      return read_blocks(*source, form == "text" ? "data" : "content", content);
    }
  }
  content.add_other(block, type);
}

void read_blocks(Fields& holder, std::string_view name, Content& content) {
  visit_blocks(holder, name,
               [&](Fields& block, std::string_view type) { read_block(block, type, content); });
}

std::string text_of_block(Fields& block, std::string_view type) {
  Content content(Content::Media::refused);
  read_block(block, type, content);
  return std::move(content.text());
}

/// Claude Code opens with a line that changes in every request, after which no prefix would hit.
std::string_view without_billing_header(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header:")) return text;
  return text.substr(std::min(text.size(), text.find_first_not_of("\r\n", text.find('\n'))));
}

void read_system(Fields& holder, std::string_view name, Transcript& transcript) {
  std::string text;
  visit_blocks(holder, name, [&](Fields& block, std::string_view type) {
    append_text_part(text, without_billing_header(text_of_block(block, type)));
  });
  if (!text.empty()) transcript.add_message("system", Content(std::move(text)));
}

/// Results come first, as templates want them next to their calls.
void read_user_turn(Fields& message, bool takes_images, Transcript& transcript) {
  Content content(Content::Media::images);
  bool has_results = false;
  visit_blocks(message, "content", [&](Fields& block, std::string_view type) {
    if (type != "tool_result") return read_block(block, type, content);
    Content result(Content::in_results(takes_images));
    read_blocks(block, "content", result);
    if (block.flag("is_error") == true) result.text().insert(0, "Error: ");
    transcript.add_result(block.required_text("tool_use_id"), std::move(result));
    has_results = true;
  });
  if (!has_results || !content.empty()) transcript.add_message("user", std::move(content));
}

/// What another server's own tools, or its sealed reasoning, left in the conversation.
bool is_of_other_server(std::string_view type) {
  return type.ends_with("_tool_use") || type.ends_with("_tool_result") ||
         type == "redacted_thinking";
}

void read_assistant_turn(Fields& message, Transcript& transcript) {
  transcript.add_answer("");
  visit_blocks(message, "content", [&](Fields& block, std::string_view type) {
    if (type == "thinking") {
      std::string text = block.text("thinking").value_or("");
      if (text.empty()) text = unpack_reasoning(block.text("signature").value_or(""));
      transcript.add_reasoning(text);
    } else if (type == "tool_use") {
      const Json* input = block.find("input");
      if (input != nullptr && !input->is_object()) block.refuse("input", "must be an object");
      transcript.add_call(block.required_text("id"), block.required_text("name"),
                          input != nullptr ? dump_json(*input) : "{}");
    } else if (!is_of_other_server(type)) {
      transcript.add_answer(text_of_block(block, type));
    }
  });
}

}  // namespace

Transcript read_transcript(Fields& fields, bool takes_images) {
  Transcript transcript;
  read_system(fields, "system", transcript);
  size_t index = 0;
  for (const Json& entry : fields.array("messages")) {
    Fields message = Fields::at(entry, fmt::format("messages[{}]", index++));
    const std::string role = message.required_text("role");
    if (message.find("content") == nullptr) message.refuse("content", "is required");
    if (role == "user") {
      read_user_turn(message, takes_images, transcript);
    } else if (role == "assistant") {
      read_assistant_turn(message, transcript);
    } else if (role == "system") {
      read_system(message, "content", transcript);
    } else {
      message.refuse("role", R"(must be "user", "assistant" or "system")");
    }
  }
  if (index == 0) refuse_field("messages", "must be an array of at least one message");
  transcript.continue_last_answer();
  return transcript;
}

}  // namespace tokenmill::anthropic
