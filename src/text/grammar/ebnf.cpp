#include "text/grammar/ebnf.h"

#include <algorithm>
#include <cctype>

namespace tokenmill::grammar {
namespace {

class EbnfParser {
 public:
  EbnfParser(Builder& builder, std::string_view text)
      : builder_(builder), in_(text, "the grammar", builder.budget()) {}

  Rule parse() {
    for (skip_blanks(); !in_.rest.empty();) {
      const std::string_view name = take_name();
      skip_blanks();
      if (name.empty() || !in_.take("::=")) in_.refuse("needs a rule of the form name ::= ...");
      Named& named = rule_named(name);
      if (std::exchange(named.defined, true)) in_.refuse(fmt::format("defines '{}' twice", name));
      add_choice(named.rule, 0);
    }
    const Rule root = rule_named("root").rule;
    for (const auto& [name, named] : rules_) {
      if (!named.defined) fail<UsageError>("the grammar does not define the rule '{}'", name);
    }
    return root;
  }

 private:
  struct Named {
    Rule rule;
    bool defined = false;
  };

  Named& rule_named(std::string_view name) {
    const auto [entry, is_new] = rules_.try_emplace(name);
    if (is_new) entry->second.rule = builder_.rule();
    return entry->second;
  }

  void skip_blanks() {
    while (!in_.rest.empty()) {
      if (in_.rest[0] == '#') {
        in_.rest.remove_prefix(std::min(in_.rest.find('\n'), in_.rest.size()));
      } else if (std::isspace(static_cast<unsigned char>(in_.rest[0])) != 0) {
        in_.rest.remove_prefix(1);
      } else if (!in_.take("\xEF\xBB\xBF")) {
        break;
      }
    }
  }

  std::string_view take_name() {
    const auto end = std::ranges::find_if_not(in_.rest, [](unsigned char byte) {
      return std::isalnum(byte) != 0 || byte == '_' || byte == '-';
    });
    const std::string_view name(in_.rest.begin(), end);
    in_.rest.remove_prefix(name.size());
    return name;
  }

  /// A rule may span lines, and ends where the next one starts.
  bool at_end_of_sequence() {
    skip_blanks();
    if (in_.rest.empty() || in_.rest[0] == '|' || in_.rest[0] == ')') return true;
    const std::string_view before = in_.rest;
    take_name();
    skip_blanks();
    return std::exchange(in_.rest, before).starts_with("::=");
  }

  void add_choice(Rule rule, int depth) {
    if (depth > Scanner::kMaxNesting) in_.refuse("is nested too deeply");
    do {
      Node at = rule.start;
      while (!at_end_of_sequence()) at = add_term(at, depth);
      builder_.link(at, rule.end());
    } while (in_.take("|"));
  }

  Node add_term(Node from, int depth) {
    Rule rule = take_atom(depth);
    skip_blanks();
    while (const std::optional<Count> count = in_.take_count()) {
      rule = builder_.rule_of([&](Node at) { return builder_.repeat(at, rule, *count); });
    }
    return builder_.call(from, rule);
  }

  Rule take_atom(int depth) {
    if (in_.take("[")) return builder_.character_rule(in_.take_class(), Spelling::plain);
    if (in_.take(".")) return builder_.character_rule(CharSet::all(), Spelling::plain);
    if (in_.take("\"")) return take_literal("\"");
    if (in_.take("'")) return take_literal("'");
    if (in_.take("(")) {
      const Rule group = builder_.rule();
      add_choice(group, depth + 1);
      if (!in_.take(")")) in_.refuse("lacks a )");
      return group;
    }
    const std::string_view name = take_name();
    if (name.empty()) in_.refuse("has something unexpected");
    return rule_named(name).rule;
  }

  Rule take_literal(std::string_view quote) {
    return builder_.rule_of([&](Node at) {
      while (!in_.take(quote)) at = builder_.character(at, in_.take_set(), Spelling::plain);
      return at;
    });
  }

  Builder& builder_;
  Scanner in_;
  std::map<std::string_view, Named> rules_;
};

}  // namespace

Rule add_ebnf(Builder& builder, std::string_view text) {
  return EbnfParser(builder, text).parse();
}

}  // namespace tokenmill::grammar
