#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/grammar/dfa.h"

namespace tokenmill::grammar {

enum class Match : uint8_t { whole, anywhere };

/// The texts that an ECMAScript regular expression matches. It may set the flags `i` and `s`, as
/// in `(?i)` or `(?i:...)`. Back references, other flags and any look-around but a look-ahead
/// straight after a leading `^` throw UsageError.
Dfa compile_regex(std::string_view pattern, Match match, Budget& budget);

/// A pattern that matches `text` literally.
std::string escape_regex(std::string_view text);

/// The texts in which `part` does not occur.
Dfa texts_without(std::string_view part, Budget& budget);

}  // namespace tokenmill::grammar
