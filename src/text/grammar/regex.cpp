#include "text/grammar/regex.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "text/grammar/scanner.h"

namespace tokenmill::grammar {
namespace {

struct RegexTerm {
  enum class Kind : uint8_t { character, sequence, choice, repeat, begin, end };

  Kind kind;
  std::vector<RegexTerm> parts;
  CharSet characters;
  Count count;
};

class RegexParser {
 public:
  struct LookAhead {
    RegexTerm term;
    bool wanted;
  };

  RegexParser(std::string_view pattern, Budget& budget)
      : in_(pattern, "the regular expression", budget) {}

  RegexTerm parse() {
    if (in_.rest.starts_with("^(?=") || in_.rest.starts_with("^(?!")) in_.take("^");
    while (anchored_ && (in_.rest.starts_with("(?=") || in_.rest.starts_with("(?!"))) {
      const bool wanted = in_.rest[2] == '=';
      in_.rest.remove_prefix(3);
      look_aheads.push_back({group_rest(1), wanted});
    }
    RegexTerm term = choice(0);
    if (!in_.rest.empty()) in_.refuse("has a ) that closes nothing");
    if (look_aheads.empty()) return term;
    if (term.parts.size() > 1) in_.refuse("has a look-ahead in one of several alternatives");
    return {Kind::sequence, {RegexTerm{Kind::begin}, std::move(term)}};
  }

  std::vector<LookAhead> look_aheads;

 private:
  using Kind = RegexTerm::Kind;

  RegexTerm choice(int depth) {
    if (depth > Scanner::kMaxNesting) in_.refuse("is nested too deeply");
    RegexTerm term{Kind::choice};
    do {
      RegexTerm sequence{Kind::sequence};
      while (!in_.rest.empty() && in_.rest[0] != '|' && in_.rest[0] != ')') {
        sequence.parts.push_back(repeated(atom(depth)));
      }
      term.parts.push_back(std::move(sequence));
    } while (in_.take("|"));
    return term;
  }

  RegexTerm repeated(RegexTerm part) {
    const std::optional<Count> count = in_.take_count();
    if (!count) return part;
    in_.take("?");  // Lazy or not, the same texts match.
    RegexTerm term{.kind = Kind::repeat, .count = *count};
    term.parts.push_back(std::move(part));
    return term;
  }

  RegexTerm group_rest(int depth) {
    RegexTerm term = choice(depth);
    if (!in_.take(")")) in_.refuse("lacks a )");
    return term;
  }

  RegexTerm group(int depth) {
    const bool looks_behind = in_.rest.starts_with("?<=") || in_.rest.starts_with("?<!");
    if (!looks_behind && (in_.take("?<") || in_.take("?P<"))) {
      while (!in_.take(">")) in_.take_character();
    } else if (!in_.take("?:") && in_.rest.starts_with('?')) {
      in_.refuse("has a flag or a look-around that is not supported");
    }
    return group_rest(depth + 1);
  }

  RegexTerm atom(int depth) {
    if (in_.take_count()) in_.refuse("repeats nothing");
    if (in_.take("(")) return group(depth);
    if (in_.take("^") || in_.take("\\A")) return {Kind::begin};
    if (in_.take("$") || in_.take("\\Z") || in_.take("\\z")) return {Kind::end};
    if (in_.take("."))
      return {Kind::character, {}, ~CharSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}}};
    return {Kind::character, {}, in_.take("[") ? in_.take_class() : in_.take_set()};
  }

  Scanner in_;
  bool anchored_ = in_.rest.starts_with('^');
};

/// Thompson's construction, and the subset construction over it.
class RegexNfa {
 public:
  /// With `any_start` and `any_end`, other text may come before and after a match.
  RegexNfa(const RegexTerm& term, bool any_start, bool any_end, Budget& budget)
      : budget_(budget), any_end_(any_end) {
    const int start = add_node();
    if (any_start) nodes_[start].push_back({&anything_, start});
    last_ = add(term, start);
    visits_.resize(nodes_.size());
  }

  Dfa determinize() {
    const auto describe = [&](const Subset& subset, Dfa::State& state, const auto& number) {
      const bool at_begin = std::exchange(at_begin_, false);
      state.accepts = std::ranges::binary_search(close(subset, at_begin, true), last_);
      const Subset reached = close(subset, at_begin, false);
      if (any_end_ && std::ranges::binary_search(reached, last_)) {
        state.edges.push_back({{0, kLastCharacter}, number(Subset{last_})});
        return;
      }
      for_each_move(reached, [&](CharRange range, const Subset& targets) {
        state.edges.push_back({range, number(targets)});
      });
    };
    // The node's twin keeps the start apart from later states, where `^` no longer holds.
    return Dfa::explore(Subset{0, 0}, budget_, describe);
  }

 private:
  using Kind = RegexTerm::Kind;
  using Subset = std::vector<int>;

  struct Arrow {
    const RegexTerm* term;  ///< A character or an anchor; null for a free move.
    int target;
  };

  int add_node() {
    budget_.spend(8);
    nodes_.emplace_back();
    return static_cast<int>(nodes_.size()) - 1;
  }

  void link(int from, int to) { nodes_[from].push_back({nullptr, to}); }

  /// Returns a new node, which is reached from `from` by matching `term`.
  int add(const RegexTerm& term, int from) {
    const int to = add_node();
    if (term.kind == Kind::sequence) {
      for (const RegexTerm& part : term.parts) from = add(part, from);
      link(from, to);
    } else if (term.kind == Kind::choice) {
      for (const RegexTerm& part : term.parts) link(add(part, from), to);
    } else if (term.kind == Kind::repeat) {
      for (int64_t i = 0; i < std::max(term.count.least, term.count.most); ++i) {
        if (i >= term.count.least) link(from, to);
        from = add(term.parts[0], from);
      }
      link(from, to);
      if (term.count.most == Count::kUnlimited) link(add(term.parts[0], to), to);
    } else {
      nodes_[from].push_back({&term, to});
    }
    return to;
  }

  Subset close(Subset pending, bool at_begin, bool at_end) {
    Subset reached;
    ++visit_;
    while (!pending.empty()) {
      const int node = pending.back();
      pending.pop_back();
      if (std::exchange(visits_[node], visit_) == visit_) continue;
      reached.push_back(node);
      budget_.spend(1 + nodes_[node].size());
      for (const auto& [term, target] : nodes_[node]) {
        if (term == nullptr || (at_begin && term->kind == Kind::begin) ||
            (at_end && term->kind == Kind::end)) {
          pending.push_back(target);
        }
      }
    }
    std::sort(reached.begin(), reached.end());
    return reached;
  }

  /// Calls `visit(range, targets)` for each run of characters that lead to the same nodes.
  template <typename Visit>
  void for_each_move(const Subset& nodes, const Visit& visit) {
    std::vector<std::pair<char32_t, int>> changes;  // A target joins as n, and leaves as ~n.
    for (const int node : nodes) {
      for (const auto& [term, target] : nodes_[node]) {
        if (term == nullptr) continue;
        budget_.spend(2 * term->characters.ranges().size());
        for (const auto [first, last] : term->characters.ranges()) {
          changes.emplace_back(first, target);
          changes.emplace_back(last + 1, ~target);
        }
      }
    }
    std::sort(changes.begin(), changes.end());
    Subset targets;
    for (size_t i = 0; i + 1 < changes.size(); ++i) {
      const auto [at, change] = changes[i];
      const auto place = std::ranges::lower_bound(targets, change < 0 ? ~change : change);
      if (change < 0) {
        targets.erase(place);
      } else {
        targets.insert(place, change);
      }
      budget_.spend(targets.size() / 16);
      const char32_t next = changes[i + 1].first;
      if (next != at && !targets.empty()) visit(CharRange{at, next - 1}, targets);
    }
  }

  Budget& budget_;
  const bool any_end_;
  const RegexTerm anything_{.kind = Kind::character, .characters = CharSet::all()};
  std::vector<std::vector<Arrow>> nodes_;
  int last_ = 0;
  bool at_begin_ = true;
  std::vector<int> visits_;
  int visit_ = 0;
};

}  // namespace

Dfa compile_regex(std::string_view pattern, Match match, Budget& budget) {
  budget.spend(4 * pattern.size());
  RegexParser parser(pattern, budget);
  const RegexTerm term = parser.parse();
  const bool anywhere = match == Match::anywhere;
  Dfa dfa = RegexNfa(term, anywhere, anywhere, budget).determinize();
  for (const auto& [ahead, wanted] : parser.look_aheads) {
    const Dfa starts = RegexNfa(ahead, false, true, budget).determinize();
    dfa = wanted ? intersect(dfa, starts, budget) : subtract(dfa, starts, budget);
  }
  return dfa;
}

std::string escape_regex(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    if (std::ispunct(static_cast<unsigned char>(byte)) != 0) pattern += '\\';
    pattern += byte;
  }
  return pattern;
}

Dfa texts_without(std::string_view part, Budget& budget) {
  return subtract(Dfa::of_length(0, -1, budget),
                  compile_regex(escape_regex(part), Match::anywhere, budget), budget);
}

}  // namespace tokenmill::grammar
