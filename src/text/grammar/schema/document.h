#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/dfa.h"
#include "text/grammar/leniency.h"
#include "text/grammar/scanner.h"
#include "text/grammar/schema/demands.h"
#include "text/grammar/schema/references.h"

namespace tokenmill::grammar {

Types type_of(const Json& value);

/// Answers questions about a JSON schema. A keyword that is malformed or cannot be enforced is
/// given up, and then counts as absent.
class SchemaDocument {
 public:
  /// All must outlive this. Without `leniency` the schema is strict.
  SchemaDocument(const Json& root, Budget& budget, Leniency* leniency = nullptr);

  Budget& budget() { return budget_; }
  int level() const { return leniency_ == nullptr ? 0 : leniency_->level; }

  /// Notes that the keyword is not enforced. In a strict schema, throws a UsageError that names it.
  void give_up(std::string_view keyword, std::string_view complaint = "cannot be enforced");

  /// Whether one string, number or set of names may take so many steps at this level.
  bool can_afford(size_t steps) const { return level() == 0 || steps <= steps_per_part(); }

  /// What `make(budget)` returns, unless it takes more steps than that or fails.
  template <typename Make>
  auto if_affordable(const Make& make) -> std::optional<decltype(make(std::declval<Budget&>()))> {
    if (level() == 0) return make(budget_);
    std::optional<decltype(make(budget_))> made;
    Budget part(steps_per_part());
    try {
      made = make(part);
    } catch (const UsageError&) {
      made.reset();
    }
    budget_.spend(part.spent());
    return made;
  }

  Demands with(Demands demands, const Json& schema);

  /// One lasting copy for all demands that are the same but for their order.
  const Demands* shared(Demands demands);
  const Demands* negated(const Json& schema, std::string_view by_keyword);

  /// A schema that only `value` satisfies, which is an array or an object.
  const Json& shape_of(const Json& value);

  /// A schema that only requires this member.
  const Json& requiring(const std::string& name);

  /// Null if absent. The value must be of one of `types`.
  const Json* keyword(const Json& schema, std::string_view name, Types types = kAnyType);
  JsonList keywords(const Demands& demands, std::string_view name, Types types = kAnyType);

  /// These two see also what is given up.
  const Json* member_of(const Json& object, std::string_view name);
  bool has(const Demands& demands, std::string_view name);

  /// The narrowest range that a pair such as `minItems` and `maxItems` gives.
  Count count(const Demands& demands, std::string_view least, std::string_view most);

  /// No value of another type satisfies the demands.
  Types types(const Demands& demands, int depth = 0);

  /// Those of them, among `allowed`, that outputs have.
  Types written_types(const Demands& demands, Types allowed = kAnyType);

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

  /// Null if it is given up.
  const Dfa* pattern(const std::string& text, std::string_view of_keyword);

 private:
  size_t steps_per_part() const { return level() == 1 ? 1'000'000 : 50'000; }

  template <typename Matches>
  Demands member(const Demands& demands, const std::string* name, const Matches& matches);
  const Json* prefix_of(const Json& schema);
  Types types_named(const Json& name);
  bool is_schema(const Json& value, std::string_view of_keyword);
  const Json* subschema(const Json& schema, std::string_view name);
  void add_applicators(Demands& demands, const Json& schema, JsonList& pending);
  void add_dependencies(Demands& demands, const Json& schema, std::string_view name);
  const Json* resolve(const Json& schema);

  /// A schema of our own making, made once for a part of the document. It may hold no `$ref`.
  template <typename Make>
  const Json& made_for(const Json& part, const Make& make);

  Budget& budget_;
  Leniency* leniency_;
  References references_;
  bool ignores_beside_reference_;  ///< As drafts before 2019 do.
  std::map<const Json*, Json> made_;
  std::map<std::string, Json> requiring_;
  std::map<Demands, Demands> shared_;  ///< By a copy with sorted lists.
  std::map<std::pair<const Json*, bool>, Types> types_of_choices_;
  std::map<std::string, std::optional<Dfa>> patterns_;
};

}  // namespace tokenmill::grammar
