#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "api/common/toolbox.h"
#include "api/fields.h"
#include "service/request.h"

namespace tokenmill {

/// Stands for an image or a file in a tool's result. A refusal would end the conversation for good.
inline constexpr std::string_view kOmittedMedia = "[omitted: this model reads only text]";

/// Appends one part of a message's text, on a line of its own.
void append_text_part(std::string& text, std::string_view part);

/// Turns a flat list of items or blocks into the messages that templates read, in which one
/// message has all that the model wrote in a turn.
class Transcript {
 public:
  /// A message of its own.
  void add_message(std::string role, std::string text);
  void add_result(std::string call_id, std::string text);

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
    std::string text;
    std::string reasoning;
    std::vector<ToolCall> calls;
    std::optional<std::string> answered_call;
  };

  Message& assistant_turn();

  std::vector<Message> messages_;
  bool continues_ = false;
};

}  // namespace tokenmill
