// What a chat says that is no part of an answer: on standard error, and dimmed where that shows.
#pragma once

#include <string_view>

namespace tokenmill {

void print_aside(std::string_view text);

/// An aside that is a whole line.
void print_note(std::string_view text);

}  // namespace tokenmill
