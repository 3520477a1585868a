#pragma once

#include <array>
#include <vector>

#include "base/json_fwd.h"
#include "text/chat/message.h"

namespace tokenmill {

/// In rising order.
inline constexpr std::array kReasoningEfforts = {"none", "minimal", "low", "medium",
                                                 "high", "xhigh",   "max"};

/// A chat request, checked and copied into the current jinja::Arena. Failures are UsageErrors that
/// start with the field.
class Conversation {
 public:
  explicit Conversation(const Json& request);

  bool has_tools() const { return !tools_.empty(); }

  /// Adds the request's variables to `variables`, in a form that the template takes. Returns
  /// Prompt::images.
  std::vector<int> define(jinja::Dict& variables, const TemplateTraits& traits) const;

  /// The part of what was rendered that is the prompt: with `continue_final_message`, up to the
  /// end of that message's content; otherwise all.
  jinja::Text finish(const jinja::Text& rendered) const;

 private:
  void define_reasoning(jinja::Dict& variables, const TemplateTraits& traits) const;

  jinja::Dict& variables_ = jinja::Dict::create();
  std::vector<jinja::ChatMessage> messages_;
  std::span<const jinja::Value> tools_;
  std::optional<jinja::Text> effort_;
  bool continues_ = false;
};

}  // namespace tokenmill
