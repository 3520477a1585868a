#pragma once

#include <set>
#include <string_view>

namespace tokenmill::grammar {

/// What the schemas without `strict` give up in one attempt at a grammar.
struct Leniency {
  static constexpr int kLastLevel = 4;

  /// At 0 they give up only what can never be enforced. A grammar that is too large is tried again
  /// a level higher, where costly parts go, and then whole keywords (schema/keywords.cpp).
  int level = 0;
  bool has_schemas = false;
  std::set<std::string_view> unenforced;  ///< Names from the table of keywords.
};

}  // namespace tokenmill::grammar
