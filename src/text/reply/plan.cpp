#include "text/reply/plan.h"

#include "base/json.h"

namespace tokenmill {

void Tool::read_types() {
  const Json schema = parse_json(parameters, "the schema");
  bare = grammar::bare_parameters(schema);
  types = ValueTypes::of_schema(schema);
}

}  // namespace tokenmill
