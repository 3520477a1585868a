#pragma once

#include <string_view>

#include "text/grammar/builder.h"

namespace tokenmill::grammar {

/// Adds a grammar in the EBNF of vLLM and llama.cpp (GBNF), and returns its rule `root`. Throws
/// UsageError on bad syntax.
Rule add_ebnf(Builder& builder, std::string_view text);

}  // namespace tokenmill::grammar
