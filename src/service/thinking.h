#pragma once

#include "service/request.h"
#include "text/chat_template.h"

namespace tokenmill {

/// Renders a chat, with its switch for reasoning if it has one. Throws a 400 if the template cannot
/// do as that says.
Prompt render_with_thinking(const ChatTemplate& chat_template, const ChatInput& chat);

}  // namespace tokenmill
