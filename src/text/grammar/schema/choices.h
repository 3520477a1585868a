#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "text/grammar/schema/document.h"

namespace tokenmill::grammar {

/// Turns `anyOf`, `oneOf` and conditions into options that have only plain demands, and plain
/// demands to fail. An option of a `oneOf` must fail the others.
class Choices {
 public:
  /// One choice, opened. A value is valid if it meets any of the options.
  struct Opened {
    std::vector<Demands> options;
    std::string_view keyword;
    Demands without;  ///< What is left if the choice is given up.
    /// Set if the options must fail something: the part of the schema that says so, and the
    /// options as they are without that.
    const Json* negation = nullptr;
    std::vector<Demands> relaxed;
  };

  enum class Overlap : uint8_t { none, some, all };

  explicit Choices(SchemaDocument& document) : document_(document) {}

  static bool is_open(const Demands& demands);
  Opened open(Demands demands);

  /// The options that are left when every choice is opened.
  std::vector<const Demands*> closed_options(Demands demands);

  /// How many of the values that meet `demands` meet `negated` too. `some` is the answer in doubt.
  /// Both are from SchemaDocument::shared(), as are all pointers here.
  Overlap overlap(const Demands* demands, const Demands* negated);

  /// Those that an array or object must take care to fail, for demands that are not open.
  DemandsList exclusions(const Demands& demands, Types type);

  const Demands* property(const Demands* demands, const std::string& name);
  const std::set<std::string>& required(const Demands* demands) { return facts(demands).required; }

 private:
  struct Facts {
    Types types;
    std::optional<std::set<std::string>> constants;  ///< Equal values have equal texts.
    std::set<std::string> required;
    std::map<std::string, const Demands*> properties;  ///< As they are asked for.
  };

  Facts& facts(const Demands* demands);
  bool disjoint(const Demands* a, const Demands* b, Types among = kAnyType, int depth = 0);
  std::optional<std::string> discriminator(const Demands* a, const Demands* b);
  void open_one_of(Opened& opened, const Json& choice);
  void open_condition(Opened& opened, const Condition& condition);
  void open_exclusions(Opened& opened);

  SchemaDocument& document_;
  std::map<const Demands*, Facts> facts_;
};

}  // namespace tokenmill::grammar
