#include "text/grammar/schema/parameters.h"

#include <algorithm>

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

BareParameters bare_parameters(const Json& schema) {
  // In proportion to the text, as a request may have many tools.
  constexpr size_t kStepsPerByte = 50;
  constexpr size_t kMostSteps = 500'000;
  const auto unless_refused = [](const auto& read) {
    try {
      read();
      return true;
    } catch (const UsageError&) {
      return false;
    }
  };
  BareParameters bare;
  Budget budget(std::min(kMostSteps, kStepsPerByte * dump_json(schema).size()));
  unless_refused([&] {
    Leniency leniency;
    SchemaDocument document(schema, budget, &leniency);
    const Demands root = document.with({}, schema);
    for (const std::string& name : document.listed_names(root)) {
      Types types = kAnyType;
      budget.spend(1);
      unless_refused([&] { types = document.types(document.property(root, name)); });
      if ((types & ~kNull) == kString) bare.emplace(name, (types & kNull) != 0);
    }
  });
  return bare;
}

}  // namespace tokenmill::grammar
