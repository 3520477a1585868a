#pragma once

#include "api/dialect.h"

namespace tokenmill {

/// The route of the chat page's file at `path`, or null.
const Route* find_page_route(std::string_view path);

}  // namespace tokenmill
