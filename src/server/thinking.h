#pragma once

#include <array>
#include <string_view>

#include "base/json_fwd.h"
#include "text/chat_template.h"

namespace tokenmill {

/// Fields that turn a model's reasoning on or off, as Ollama and Qwen's API spell them.
inline constexpr std::array<std::string_view, 2> kThinkingSwitches = {"think", "enable_thinking"};

/// Renders a chat request, with its switch for reasoning if it has one. Throws a 400 if the
/// template cannot do as that says.
Prompt render_with_thinking(const ChatTemplate& chat_template, const Json& request);

}  // namespace tokenmill
