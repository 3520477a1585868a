#include "text/grammar/schema/parameters.h"

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

BareParameters bare_parameters(const Json& schema) {
  constexpr size_t kSteps = 500'000;
  const auto unless_refused = [](const auto& read) {
    try {
      read();
      return true;
    } catch (const UsageError&) {
      return false;
    }
  };
  BareParameters bare;
  Budget budget(kSteps);
  unless_refused([&] {
    SchemaDocument document(schema, budget);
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
