#pragma once

#include <compare>
#include <string_view>
#include <vector>

#include "base/json_fwd.h"

namespace tokenmill::grammar {

using JsonList = std::vector<const Json*>;

/// A set of JSON types, as bits.
using Types = unsigned;
inline constexpr Types kNull = 1;
inline constexpr Types kBoolean = 2;
inline constexpr Types kInteger = 4;
inline constexpr Types kFraction = 8;
inline constexpr Types kString = 16;
inline constexpr Types kArray = 32;
inline constexpr Types kObject = 64;
inline constexpr Types kAnyType = 127;

/// An `if`, or a `not` or dependent schema put as one. An absent branch is null.
struct Condition {
  const Json* test;
  const Json* then;
  const Json* otherwise;
  std::string_view keyword;

  auto operator<=>(const Condition&) const = default;
};

/// All that one value must satisfy, with `$ref` and `allOf` followed.
struct Demands {
  JsonList schemas;  ///< Of these, only the keywords about the value itself count.
  JsonList any_of;   ///< The arrays of the choices that are still open.
  JsonList one_of;
  std::vector<Condition> conditions;
  std::vector<const Demands*> none_of;  ///< Negated ones, from SchemaDocument::shared().

  /// The keyword by which values must fail these demands, if they must. Other demands are read so
  /// that whatever meets them is valid, and these so that whatever is valid meets them.
  std::string_view negated_by;
  /// The value is compared with others for `uniqueItems`, or is part of one that is.
  bool in_set = false;

  auto operator<=>(const Demands&) const = default;

  bool is_negated() const { return !negated_by.empty(); }
  bool has_choices() const { return !any_of.empty() || !one_of.empty() || !conditions.empty(); }
  size_t size() const {
    return schemas.size() + any_of.size() + one_of.size() + conditions.size() + none_of.size();
  }
};

using DemandsList = std::vector<const Demands*>;

}  // namespace tokenmill::grammar
