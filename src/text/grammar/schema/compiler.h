#pragma once

#include <cstdint>

#include "base/json_fwd.h"
#include "text/grammar/builder.h"
#include "text/grammar/schema/parameters.h"

namespace tokenmill::grammar {

enum class Notation : uint8_t {
  json,
  json_object,    ///< The same, for a value that must be an object.
  parameters,     ///< An object in a ParameterSpelling.
  bare,           ///< A string or null as a value in it.
  bare_not_null,  ///< A string there, but none that the reader would take for null.
};

/// Adds a rule whose every text is valid under a JSON schema. It does not have every valid text:
/// members keep the schema's order, and blanks and digits are limited. With `strict` it throws a
/// UsageError that names any keyword that it cannot enforce; without, the builder's leniency()
/// does.
Rule add_schema(Builder& builder, const Json& schema, Notation notation, bool strict = true,
                const ParameterSpelling& spelling = {});

}  // namespace tokenmill::grammar
