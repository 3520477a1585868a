#pragma once

#include <deque>
#include <map>
#include <utility>
#include <vector>

#include "text/grammar/builder.h"
#include "text/grammar/schema/choices.h"
#include "text/grammar/schema/compiler.h"
#include "text/grammar/schema/parameters.h"

namespace tokenmill::grammar {

/// One rule for each set of demands that a value can meet, and what the code that fills them in
/// shares. They are filled in from a queue, so a schema may be recursive, and its depth costs no
/// stack.
class SchemaRules {
 public:
  struct Task {
    const Demands* demands;
    Notation notation;
    Rule rule;
    size_t siblings;  ///< About how many options the choices so far have made of this value.
  };

  /// A value, and which of the negated demands that it was offered it fails.
  struct Variant {
    Demands value;
    std::vector<bool> fails;
  };

  SchemaRules(Builder& builder, const Json& schema, bool strict);

  Rule rule_for(Demands demands, Notation notation = Notation::json, size_t siblings = 1);

  /// An element or a member, with what comes before it.
  Node listed(Node from, bool first, Rule entry);
  Node quoted(Node from, const Dfa& texts, Count length = {});

  /// The ways in which an entry can help its array or object to fail some of `negated`.
  std::vector<Variant> variants(const Demands* value, const DemandsList& negated);

  Builder& out;
  Budget& budget;
  SchemaDocument document;
  Choices choices{document};
  ParameterSpelling spelling;
  BareParameters bare;
  Rule blank;
  std::deque<Task> queue;

 private:
  std::map<std::pair<const Demands*, Notation>, Rule> rules_;
};

}  // namespace tokenmill::grammar
