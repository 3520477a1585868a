#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/grammar/schema/choices.h"

namespace tokenmill::grammar {

/// The members that an object may have.
struct Members {
  /// One with a place of its own, where it can come only once.
  struct Listed {
    std::string name;
    const Demands* value;  ///< Null if it may not come.
    bool required;
  };

  /// Those whose names are not listed, and match the same of `patternProperties`.
  struct Others {
    Dfa names;
    const Demands* value;
  };

  std::vector<Listed> listed;
  /// Empty if the schema lists properties and is silent about others: nobody wants a model to
  /// invent more.
  std::vector<Others> others;
};

/// For `demands` that are not open. Where others may come, the names that `negated` know are
/// listed.
Members members_of(Choices& choices, SchemaDocument& document, const Demands* demands,
                   const DemandsList& negated, bool listed_only);

}  // namespace tokenmill::grammar
