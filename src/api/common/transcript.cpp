#include "api/common/transcript.h"

#include <utility>

#include "base/error.h"
#include "media/image/image.h"

namespace tokenmill {
namespace {

constexpr std::string_view kOmittedBesideImages =
    "[omitted: this model reads only text, JPEG, PNG and WebP]";

/// The limits are the service's to check.
bool is_readable_image(std::string_view file) {
  try {
    read_image_header(file, {SIZE_MAX, INT64_MAX});
    return true;
  } catch (const UsageError&) {
    return false;
  }
}

}  // namespace

void append_text_part(std::string& text, std::string_view part) {
  if (!text.empty() && !part.empty()) text += '\n';
  text += part;
}

void Content::add_image(ImageInput image) {
  if (media_ == Media::images_or_omitted && image.bytes && !is_readable_image(*image.bytes)) {
    return add_text(kOmittedBesideImages);
  }
  images_.push_back(std::move(image));
  texts_.emplace_back();
}

void Content::add_other(const Fields& part, std::string_view type) {
  if (media_ == Media::omitted) return add_text("[omitted: this model reads only text]");
  if (media_ == Media::images_or_omitted) return add_text(kOmittedBesideImages);
  part.refuse("type", fmt::format(R"(is "{:.40}", but only text {} supported here)", type,
                                  takes_images() ? "and images are" : "is"));
}

Json Content::finish(std::vector<ImageInput>& images) {
  if (images_.empty()) return std::move(texts_[0]);
  Json parts = Json::array();
  for (size_t i = 0; i < texts_.size(); ++i) {
    if (!texts_[i].empty()) parts.push_back({{"type", "text"}, {"text", std::move(texts_[i])}});
    if (i == images_.size()) break;
    parts.push_back(Json::object({{"type", "image"}}));
    images.push_back(std::move(images_[i]));
  }
  return parts;
}

void Transcript::add_message(std::string role, Content content) {
  messages_.push_back({std::move(role), std::move(content)});
}

void Transcript::add_result(std::string call_id, Content content) {
  messages_.push_back(
      {.role = "tool", .content = std::move(content), .answered_call = std::move(call_id)});
}

Transcript::Message& Transcript::assistant_turn() {
  if (messages_.empty() || messages_.back().role != "assistant")
    add_message("assistant", Content(""));
  return messages_.back();
}

void Transcript::add_reasoning(std::string_view text) {
  if (!text.empty()) append_text_part(assistant_turn().reasoning, text);
}

void Transcript::add_answer(std::string_view text) {
  Message& turn = assistant_turn();
  // Text that a call cut in two has kept its own blanks.
  if (turn.calls.empty()) {
    turn.content.add_text(text);
  } else {
    turn.content.text() += text;
  }
}

void Transcript::add_call(std::string id, std::string name, std::string arguments) {
  assistant_turn().calls.push_back({std::move(id), std::move(name), std::move(arguments)});
}

void Transcript::continue_last_answer() {
  if (messages_.empty()) return;
  const Message& last = messages_.back();
  if (last.role != "assistant" || !last.calls.empty()) return;
  continues_ = !last.content.empty();
  if (!continues_) messages_.pop_back();
}

ChatInput Transcript::finish(const Toolbox& tools, Fields& fields) {
  Json messages = Json::array();
  std::vector<ImageInput> images;
  for (Message& given : std::exchange(messages_, {})) {
    Json message = {{"role", std::move(given.role)}};
    if (given.answered_call) message["tool_call_id"] = std::move(*given.answered_call);
    if (!given.reasoning.empty()) message["reasoning_content"] = std::move(given.reasoning);
    if (!given.content.empty() || given.calls.empty()) {
      message["content"] = given.content.finish(images);
    }
    for (ToolCall& call : given.calls) {
      Json function = {{"name", std::move(call.name)}, {"arguments", std::move(call.arguments)}};
      message["tool_calls"].push_back(
          {{"id", std::move(call.id)}, {"type", "function"}, {"function", std::move(function)}});
    }
    messages.push_back(std::move(message));
  }
  // An object copies its members as it grows, so the large ones come last.
  auto variables = std::make_shared<Json>(Json::object());
  (*variables)["continue_final_message"] = continues_;
  for (const char* name : {"chat_template_kwargs", "documents"}) {
    if (const Json* value = fields.find(name)) (*variables)[name] = *value;
  }
  (*variables)["tools"] = tools.definitions();
  (*variables)["messages"] = std::move(messages);
  return {.variables = std::move(variables),
          .continues_final_message = continues_,
          .images = std::move(images)};
}

}  // namespace tokenmill
