#pragma once

#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/dfa.h"
#include "text/grammar/leniency.h"
#include "text/grammar/network.h"
#include "text/grammar/scanner.h"

namespace tokenmill::grammar {

enum class Spelling : uint8_t {
  plain,
  json,  ///< As between the quotes of a JSON string.
};

/// Builds a Network. A method that takes `from` adds paths that start there and never return to
/// it, and gives the node where they end.
class Builder {
 public:
  /// How much had been built at some time.
  struct Mark {
    Node nodes;
    size_t edges;
  };

  explicit Builder(size_t steps) : budget_(steps) {}

  Budget& budget() { return budget_; }
  Leniency& leniency() { return leniency_; }

  Node node();
  Rule rule();
  void link(Node from, Node to);

  /// A rule for the paths that `add(from)` makes.
  template <typename Add>
  Rule rule_of(const Add& add) {
    const Rule made = rule();
    link(add(made.start), made.end());
    return made;
  }

  Node literal(Node from, std::string_view bytes);
  Node optional(Node from, std::string_view bytes);
  Node call(Node from, Rule callee);
  Node repeat(Node from, Rule callee, Count count);
  Node character(Node from, const CharSet& set, Spelling spelling);
  /// Those of `texts` that have such a number of characters.
  Node text(Node from, const Dfa& texts, Spelling spelling, Count length = {});

  /// The brace of a JSON object in which matchers must keep names from coming twice.
  Node open_map(Node from);
  /// The same for the elements of a JSON array.
  Node open_set(Node from);

  /// Matches one character of the set.
  Rule character_rule(const CharSet& set, Spelling spelling);

  Mark mark() const { return {static_cast<Node>(ends_.size()), edges_.size()}; }
  /// For each node made since `mark`, whether a text leads from it to the end of its rule.
  std::vector<bool> live_nodes(Mark mark);

  /// Once, and last. Throws UsageError if `root` matches no text.
  Network finish(Rule root);

 private:
  void add_edge(const Network::Edge& edge);
  void add_bytes(Node from, Node to, CharRange range);
  void add_characters(Node from, Node to, const CharSet& set, Spelling spelling);
  void add_utf8(Node from, Node to, const CharSet& set);
  void add_escapes(Node from, Node to, const CharSet& set);
  Node exactly(Node from, Rule callee, int64_t count);
  Node at_most(Node from, Rule callee, int64_t count);
  Rule run_of(Rule callee);

  Budget budget_;
  Leniency leniency_;
  std::vector<Network::Edge> edges_;
  std::vector<bool> ends_;
  std::map<std::pair<CharSet, Spelling>, Rule> character_rules_;
  std::map<Node, Rule> runs_;
};

}  // namespace tokenmill::grammar
