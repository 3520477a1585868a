#pragma once

#include <cstdint>
#include <string>

namespace tokenmill {

/// What an output must be.
struct Constraint {
  enum class Kind : uint8_t {
    json_schema,
    regex,
    choice,  ///< `text` is a JSON array of strings.
    ebnf,
  };

  Kind kind;
  std::string text;
  /// Refuse a schema that cannot be enforced whole. Otherwise Grammar::unenforced() names the rest.
  bool strict = true;
};

namespace grammar {

class Builder;
struct Rule;

/// Throws UsageError, with the cause, for what is malformed, or strict and cannot be enforced.
Rule add_constraint(Builder& builder, const Constraint& constraint);

}  // namespace grammar
}  // namespace tokenmill
