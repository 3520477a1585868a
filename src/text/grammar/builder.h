#pragma once

#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "text/grammar/dfa.h"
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
  explicit Builder(size_t steps) : budget_(steps) {}

  Budget& budget() { return budget_; }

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
  Node text(Node from, const Dfa& texts, Spelling spelling);

  /// The brace of a JSON object in which matchers must keep names from coming twice.
  Node open_map(Node from);

  /// Matches one character of the set.
  Rule character_rule(const CharSet& set, Spelling spelling);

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
  std::vector<Network::Edge> edges_;
  std::vector<bool> ends_;
  std::map<std::pair<CharSet, Spelling>, Rule> character_rules_;
  std::map<Node, Rule> runs_;
};

}  // namespace tokenmill::grammar
