#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "base/json_fwd.h"
#include "text/prompt.h"
#include "text/reply/syntax.h"

namespace tokenmill {

/// A model's Jinja chat template. Immutable, so threads may share it.
class ChatTemplate {
 public:
  /// The template of a model folder or GGUF file, with that model's special tokens as variables;
  /// null if it has none. `source` replaces the model's own template; `model` may then be empty.
  static std::shared_ptr<const ChatTemplate> load(const std::filesystem::path& model,
                                                  const std::optional<std::string>& source = {});

  virtual ~ChatTemplate() = default;

  /// Renders an OpenAI chat request: `messages`, `tools`, `documents`, `add_generation_prompt`,
  /// `continue_final_message`, `reasoning_effort` and `chat_template_kwargs`. Other fields are not
  /// read. Throws UsageError if the request is malformed, the template raises, or its work passes
  /// the limits.
  virtual Prompt render(const Json& request) const = 0;

  virtual const std::string& source() const = 0;

  /// How the model writes its replies.
  virtual const ReplySyntax& syntax() const = 0;

  /// Whether `enable_thinking` in `chat_template_kwargs` has an effect.
  virtual bool switches_thinking() const = 0;
};

}  // namespace tokenmill
