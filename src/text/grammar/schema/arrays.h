#pragma once

#include "text/grammar/schema/rules.h"

namespace tokenmill::grammar {

/// Adds to `rule` the arrays that meet `demands`, which are not open.
void add_array(SchemaRules& rules, const Demands& demands, Rule rule);

}  // namespace tokenmill::grammar
