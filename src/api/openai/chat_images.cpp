#include "api/openai/chat_images.h"

#include <algorithm>

#include "api/common/images.h"
#include "base/json_member.h"
#include "service/api_error.h"

namespace tokenmill {
namespace {

bool is_image_part(const Json& part) {
  const std::string_view type = json_text(part, "type");
  return type == "image_url" || type == "input_image" || type == "image";
}

bool has_image_part(const Json& message) {
  const Json& content = json_member(message, "content");
  return content.is_array() && std::any_of(content.begin(), content.end(), is_image_part);
}

/// OpenAI's `image_url.url`, or the plain string that other clients and transformers send.
ImageInput read_image_part(const Json& part, const std::string& path) {
  const Json& nested = json_member(json_member(part, "image_url"), "url");
  if (nested.is_string()) {
    return image_from_url(nested.get_ref<const std::string&>(), path + ".image_url.url");
  }
  for (const char* name : {"image_url", "url", "image"}) {
    const std::string_view url = json_text(part, name);
    if (!url.empty()) return image_from_url(url, fmt::format("{}.{}", path, name));
  }
  refuse_field(path + ".image_url.url", "is required, and must be a string");
}

/// A copy of `object` in which the member `name` is `value`. The old one is not copied.
Json with_member_replaced(const Json& object, std::string_view name, Json value) {
  Json copy = Json::object();
  auto& members = copy.get_ref<Json::object_t&>();
  members.reserve(object.size());
  for (const auto& [key, member] : object.get_ref<const Json::object_t&>()) {
    members.emplace_back(key, key == name ? Json() : member);
  }
  copy[std::string(name)] = std::move(value);
  return copy;
}

}  // namespace

void extract_images(ChatInput& chat) {
  const Json& given = json_member(*chat.variables, "messages");
  if (!given.is_array() || std::none_of(given.begin(), given.end(), has_image_part)) return;
  Json messages = Json::array();
  for (const Json& message : given) {
    if (!has_image_part(message)) {
      messages.push_back(message);
      continue;
    }
    Json parts = Json::array();
    for (const Json& part : message["content"]) {
      if (is_image_part(part)) {
        const std::string path =
            fmt::format("messages[{}].content[{}]", messages.size(), parts.size());
        chat.images.push_back(read_image_part(part, path));
      }
      parts.push_back(is_image_part(part) ? Json::object({{"type", "image"}}) : part);
    }
    messages.push_back(with_member_replaced(message, "content", std::move(parts)));
  }
  chat.variables = std::make_shared<const Json>(
      with_member_replaced(*chat.variables, "messages", std::move(messages)));
}

}  // namespace tokenmill
