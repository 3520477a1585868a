#include "api/responses/input.h"

#include <algorithm>
#include <charconv>

#include "api/common/images.h"
#include "api/common/packed_reasoning.h"
#include "api/dialect.h"
#include "api/responses/tools.h"
#include "base/json_member.h"

namespace tokenmill::responses {
namespace {

constexpr size_t kMaxQuotedIdBytes = 128;

/// The member `name`: a string, or an array of parts.
Content content_of(Fields& item, std::string_view name, Content::Media media) {
  const Json* given = item.find(name);
  if (given != nullptr && given->is_string()) return Content(given->get<std::string>());
  Content content(media);
  size_t index = 0;
  for (const Json& entry : item.array(name)) {
    Fields part = Fields::at(entry, fmt::format("{}[{}]", item.path_of(name), index++));
    const std::string type = part.text("type").value_or("text");
    if (type.ends_with("text")) {
      content.add_text(part.required_text("text"));
    } else if (type == "refusal") {
      content.add_text(part.required_text("refusal"));
    } else if (type != "input_image" || !content.takes_images()) {
      content.add_other(part, type);
    } else if (part.find("image_url") == nullptr && part.find("file_id") != nullptr) {
      content.add_other(part, "input_image by file_id");
    } else {
      content.add_image(image_from_url(part.required_text("image_url"), part.path_of("image_url")));
    }
  }
  return content;
}

std::string text_of_parts(Fields& item, std::string_view name) {
  return std::move(content_of(item, name, Content::Media::refused).text());
}

std::string reasoning_of(Fields& item) {
  std::string text = text_of_parts(item, "content");
  if (text.empty()) text = unpack_reasoning(item.text("encrypted_content").value_or(""));
  return text.empty() ? text_of_parts(item, "summary") : text;
}

std::string called_name(Fields& item) {
  return ToolName{item.required_text("name"), item.text("namespace").value_or("")}.flat();
}

/// What another server's hosted tools left in the conversation.
bool is_of_hosted_tool(std::string_view type) {
  return type.ends_with("_call") || type.ends_with("_output") || type.starts_with("mcp_");
}

bool is_reference(const Json& item) {
  const Json& type = json_member(item, "type");
  if (!type.is_null()) return type == "item_reference";
  return json_member(item, "role").is_null() && !json_member(item, "id").is_null();
}

}  // namespace

std::string item_id(std::string_view kind, std::string_view response_id, size_t index) {
  return fmt::format("{}{}_{}", kind, response_id.substr(response_id.find('_')), index);
}

bool recalls_items(const Json& body) {
  const Json& input = json_member(body, "input");
  return !json_text(body, "previous_response_id").empty() ||
         std::any_of(input.begin(), input.end(), is_reference);
}

void InputReader::read_history(const std::string& previous_id) {
  const auto items = store_.history(tenant_, previous_id, kMaxRecalledBytes);
  if (!items) {
    throw ApiError(400,
                   fmt::format("Previous response with id '{}' not found. It, or one before it, is "
                               "not in this key's store. Send the whole conversation as 'input'.",
                               previous_id.substr(0, kMaxQuotedIdBytes)),
                   {.param = "previous_response_id", .code = "previous_response_not_found"});
  }
  std::string array;
  JsonWriter(array).raw_array(*items);
  for (const Json& item : parse_json(array, "The stored conversation", kMaxBodyNumbers)) {
    read_item(item, "previous_response_id");
  }
}

std::string InputReader::recall(const std::string& id, const std::string& path) {
  const size_t first = id.find('_');
  const size_t last = id.rfind('_');
  std::optional<std::string> item;
  size_t index = 0;
  const char* end = id.data() + id.size();
  if (first != last && !id.ends_with('_') &&
      std::from_chars(&id[last + 1], end, index).ptr == end) {
    item = store_.find_output(tenant_, "resp" + id.substr(first, last - first), index);
  }
  if (!item || json_text(parse_json(*item, path), "id") != id) {
    refuse_field(path, fmt::format("refers to the item '{}', which is not in this key's store",
                                   id.substr(0, kMaxQuotedIdBytes)));
  }
  recalled_bytes_ += item->size();
  if (recalled_bytes_ > kMaxRecalledBytes) {
    refuse_field("input", fmt::format("refers to over {} MiB of items", kMaxRecalledBytes >> 20));
  }
  return std::move(*item);
}

std::vector<std::string> InputReader::read_input(const Json& input, bool kept) {
  if (input.is_string()) {
    return read_input(Json::array({Json{{"role", "user"}, {"content", input}}}), kept);
  }
  if (!input.is_array()) refuse_field("input", "must be a string or an array of items");
  std::vector<std::string> items;
  for (size_t index = 0; index < input.size(); ++index) {
    const Json& item = input[index];
    const std::string path = fmt::format("input[{}]", index);
    if (is_reference(item)) {
      std::string recalled = recall(Fields::at(item, path).required_text("id"), path);
      read_item(parse_json(recalled, path), path);
      if (kept) items.push_back(std::move(recalled));
    } else {
      read_item(item, path);
      if (kept) items.push_back(dump_json(item));
    }
  }
  return items;
}

void InputReader::read_item(const Json& item, const std::string& path) {
  Fields fields = Fields::at(item, path);
  const std::string type = fields.text("type").value_or("message");
  if (type == "message") {
    std::string role = fields.required_text("role");
    if (role == "assistant") {
      transcript_.add_answer(text_of_parts(fields, "content"));
    } else if (role != "user" && role != "system" && role != "developer") {
      fields.refuse("role", R"(must be "user", "assistant", "system" or "developer")");
    } else if (fields.find("content") == nullptr) {
      fields.refuse("content", "is required");
    } else {
      const auto media = role == "user" ? Content::Media::images : Content::Media::refused;
      transcript_.add_message(std::move(role), content_of(fields, "content", media));
    }
  } else if (type == "reasoning") {
    transcript_.add_reasoning(reasoning_of(fields));
  } else if (type == "function_call") {
    transcript_.add_call(fields.required_text("call_id"), called_name(fields),
                         fields.text("arguments").value_or(""));
  } else if (type == "custom_tool_call") {
    transcript_.add_call(fields.required_text("call_id"), called_name(fields),
                         custom_tool_arguments(fields.text("input").value_or("")));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    transcript_.add_result(fields.text("call_id").value_or(""),
                           content_of(fields, "output", Content::in_results(takes_images_)));
  } else if (type == "additional_tools") {
    add_tools(fields.array("tools"), tools_);
  } else if (!is_of_hosted_tool(type)) {
    fields.refuse("type", fmt::format(R"(is "{:.40}", which is not supported)", type));
  }
}

}  // namespace tokenmill::responses
