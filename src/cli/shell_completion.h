#pragma once

#include <cstdint>
#include <string>

namespace tokenmill {

enum class Shell : uint8_t { bash, zsh, fish };

/// Offers the flags that --help shows. A value's name there, such as FILE or a|b, decides what is
/// offered for it.
std::string completion_script(Shell shell);

}  // namespace tokenmill
