#pragma once

#include <cstdint>

#include "text/grammar/schema/choices.h"

namespace tokenmill::grammar {

/// What `enum` and `const` leave that the other demands admit, if there is either. Arrays and
/// objects are judged only by their type. `demands` are not open.
std::optional<JsonList> admitted_values(SchemaDocument& document, const Demands& demands);

/// The same among null, true and false, where there is neither.
JsonList admitted_literals(SchemaDocument& document, const Demands& demands);

/// How many different outputs meet `demands`, up to `enough`. In doubt it says too few.
int64_t count_values(Choices& choices, SchemaDocument& document, Demands demands, int64_t enough,
                     int depth = 0);

}  // namespace tokenmill::grammar
