#pragma once

#include <string>
#include <string_view>

namespace tokenmill {

/// Whisper's code for a code such as "DE" or "pt-BR", or for an English name. What it does not know
/// comes back in lower case.
std::string speech_language_code(std::string_view language);

/// "german" for "de". An unknown code is its own name.
std::string_view speech_language_name(std::string_view code);

}  // namespace tokenmill
