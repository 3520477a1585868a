#pragma once

#include <vector>

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

/// `rest` joined with each option of a `oneOf`, so that no value of one satisfies another option.
/// Throws UsageError unless types, constants or a property tell the options apart.
std::vector<Demands> exclusive_options(SchemaDocument& document, const Demands& rest,
                                       const Json& options);

}  // namespace tokenmill::grammar
