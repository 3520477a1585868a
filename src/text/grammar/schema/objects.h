#pragma once

#include "text/grammar/schema/rules.h"

namespace tokenmill::grammar {

/// Adds to `rule` the objects that meet `demands`, which are not open.
void add_object(SchemaRules& rules, const Demands& demands, Notation notation, Rule rule);

}  // namespace tokenmill::grammar
