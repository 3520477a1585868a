#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/common/toolbox.h"
#include "api/fields.h"
#include "service/request.h"

namespace tokenmill {

/// Appends one part of a message's text, on a line of its own.
void append_text_part(std::string& text, std::string_view part);

/// A message's text and images, in order.
class Content {
 public:
  /// What is to become of the parts that are not text.
  enum class Media : uint8_t {
    refused,
    images,  ///< Others are refused.
    // In a tool's result a refusal would end the conversation for good, so a note stands in.
    omitted,
    images_or_omitted,
  };

  static Media in_results(bool model_takes_images) {
    return model_takes_images ? Media::images_or_omitted : Media::omitted;
  }

  explicit Content(Media media) : media_(media) {}
  explicit Content(std::string text) : texts_{std::move(text)} {}

  bool takes_images() const {
    return media_ == Media::images || media_ == Media::images_or_omitted;
  }
  bool empty() const { return images_.empty() && texts_[0].empty(); }

  /// What precedes the first image.
  std::string& text() { return texts_[0]; }

  void add_text(std::string_view part) { append_text_part(texts_.back(), part); }
  void add_image(ImageInput image);
  /// Notes a part that is not read, or throws a 400 about its type.
  void add_other(const Fields& part, std::string_view type);

  /// A string, or with images a list of parts. The images move to the end of `images`.
  Json finish(std::vector<ImageInput>& images);

 private:
  Media media_ = Media::refused;
  std::vector<std::string> texts_ = {""};  ///< Before, between and after the images.
  std::vector<ImageInput> images_;
};

/// Turns a flat list of items or blocks into the messages that templates read, in which one
/// message has all that the model wrote in a turn.
class Transcript {
 public:
  /// A message of its own.
  void add_message(std::string role, Content content);
  void add_result(std::string call_id, Content content);

  // These go into the assistant's turn that is under way, or start one.
  void add_reasoning(std::string_view text);
  void add_answer(std::string_view text);
  void add_call(std::string id, std::string name, std::string arguments);

  bool empty() const { return messages_.empty(); }

  /// If the last message is the assistant's and has no calls, the model goes on from its text.
  void continue_last_answer();

  /// The chat, with the template's own variables from the request's `fields`. It empties this.
  ChatInput finish(const Toolbox& tools, Fields& fields);

 private:
  struct ToolCall {
    std::string id;
    std::string name;
    std::string arguments;
  };

  struct Message {
    std::string role;
    Content content;
    std::string reasoning;
    std::vector<ToolCall> calls;
    std::optional<std::string> answered_call;
  };

  Message& assistant_turn();

  std::vector<Message> messages_;
  bool continues_ = false;
};

}  // namespace tokenmill
