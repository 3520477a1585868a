#pragma once

#include <memory>

#include "api/common/toolbox.h"
#include "api/fields.h"

namespace tokenmill {

Toolbox read_chat_tools(Fields& fields);
ToolChoice read_chat_tool_choice(Fields& fields);

/// The request as templates can read it: itself, unless it has custom tools or calls of them.
std::shared_ptr<const Json> with_custom_tools_as_functions(const std::shared_ptr<const Json>& body,
                                                           const Toolbox& tools);

}  // namespace tokenmill
