#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/dfa.h"
#include "text/grammar/scanner.h"
#include "text/grammar/schema/references.h"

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

Types type_of(const Json& value);

/// Throws UsageError.
[[noreturn]] void refuse_keyword(std::string_view keyword, std::string_view complaint);

/// All that one value must satisfy, with `$ref` and `allOf` followed.
struct Demands {
  JsonList schemas;  ///< Of these, only the keywords about the value itself count.
  JsonList any_of;   ///< The arrays of the choices that are still open.
  JsonList one_of;
};

/// Answers questions about a JSON schema. A keyword that is malformed or cannot be enforced throws
/// a UsageError that names it.
class SchemaDocument {
 public:
  /// Both must outlive this.
  SchemaDocument(const Json& root, Budget& budget) : budget_(budget), references_(root, budget) {}

  Budget& budget() { return budget_; }

  Demands with(Demands demands, const Json& schema);

  /// Gives a schema of our own making a place to live. It may hold no `$ref`.
  const Json& keep(Json schema) { return kept_.emplace_back(std::move(schema)); }

  /// Null if absent. The value must be of one of `types`.
  const Json* keyword(const Json& schema, std::string_view name, Types types = kAnyType);
  JsonList keywords(const Demands& demands, std::string_view name, Types types = kAnyType);

  /// The narrowest range that a pair such as `minItems` and `maxItems` gives.
  Count count(const Demands& demands, std::string_view least, std::string_view most);

  /// No value of another type satisfies the demands.
  Types types(const Demands& demands, int depth = 0);

  /// What `enum` and `const` leave, if there is either.
  std::optional<JsonList> values(const Demands& demands);

  /// The names in `properties` and then in `required`, in their order.
  std::vector<std::string> listed_names(const Demands& demands);
  std::vector<std::string> required_names(const Demands& demands);

  /// On a member of an object.
  Demands property(const Demands& demands, const std::string& name);

  /// On a member that is not in `properties`, and whose name matches just these patterns.
  Demands other_property(const Demands& demands, const std::vector<std::string>& matched);

  /// On an element of an array. Those from prefix_size() on are all alike.
  Demands element(const Demands& demands, size_t index);
  size_t prefix_size(const Demands& demands);

  const Dfa& pattern(const std::string& text, std::string_view of_keyword);

 private:
  template <typename Matches>
  Demands member(const Demands& demands, const std::string* name, const Matches& matches);
  const Json* prefix_of(const Json& schema);
  void check_enforceable(const Json& schema);

  Budget& budget_;
  References references_;
  std::deque<Json> kept_;
  std::map<std::string, Dfa> patterns_;
};

}  // namespace tokenmill::grammar
