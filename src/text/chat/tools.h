// Tools and calls for templates that do not take them as they come.
#pragma once

#include <span>

#include "text/chat/message.h"

namespace tokenmill::jinja {

/// The tool with the members that the template cannot do without.
Value completed_tool(const Value& tool, const TemplateTraits& traits);

/// Instructions that list the tools, and show how to call one.
Text tools_as_text(std::span<const Value> tools, const ReplySyntax& syntax);

/// Calls as the model would write them. Their numbers start at `first_number`.
Text calls_as_text(std::span<const ToolCall> calls, const ReplySyntax& syntax, size_t first_number);

}  // namespace tokenmill::jinja
