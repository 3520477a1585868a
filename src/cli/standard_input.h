#pragma once

#include <cstddef>
#include <optional>
#include <string>

namespace tokenmill {

/// All of standard input. Throws UsageError if it is longer than `max_bytes`.
std::string read_standard_input(size_t max_bytes);

/// `prompt`, a blank line and standard input, or whichever of them there is. Empty for a chat,
/// which has a terminal and no prompt. Throws UsageError if there is no text, or too much.
std::optional<std::string> with_piped_input(const std::optional<std::string>& prompt);

}  // namespace tokenmill
