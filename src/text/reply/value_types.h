#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace tokenmill {

/// The JSON types that a schema allows a value and its parts. It allows all where it cannot tell.
class ValueTypes {
 public:
  static ValueTypes of_schema(const Json& schema);
  static const ValueTypes& any();

  /// `types` is a grammar::Types.
  bool allows(unsigned types) const { return (types_ & types) != 0; }

  const ValueTypes& member(std::string_view name) const;
  const ValueTypes& element() const { return element_.empty() ? any() : element_[0]; }
  bool lists(std::string_view name) const { return &member(name) != &any(); }

 private:
  class Reader;

  unsigned types_ = ~0U;
  std::string name_;                 ///< As a member.
  std::vector<ValueTypes> members_;  ///< Sorted by name.
  std::vector<ValueTypes> element_;  ///< At most one.
};

}  // namespace tokenmill
