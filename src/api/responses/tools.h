#pragma once

#include <span>

#include "api/common/toolbox.h"
#include "api/fields.h"

namespace tokenmill::responses {

/// Adds functions, custom tools and namespaces of those. Hosted tools are left out.
void add_tools(std::span<const Json> given, Toolbox& tools);

ToolChoice read_tool_choice(Fields& fields);

}  // namespace tokenmill::responses
