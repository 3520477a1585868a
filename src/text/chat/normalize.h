#pragma once

#include <span>
#include <vector>

#include "text/chat/message.h"

namespace tokenmill::jinja {

/// Changes what the template does not take into what it does, and loses no text. What a message
/// becomes does not depend on those after the next reply, so a longer conversation keeps the
/// shorter one's prompt.
std::vector<ChatMessage> normalized(std::vector<ChatMessage> messages, std::span<const Value> tools,
                                    const TemplateTraits& traits);

}  // namespace tokenmill::jinja
