#include "text/grammar/regex.h"

#include <algorithm>
#include <cctype>
#include <tuple>
#include <utility>

#include "text/grammar/scanner.h"

namespace tokenmill::grammar {
namespace {

struct RegexTerm {
  enum class Kind : uint8_t {
    character,
    sequence,
    choice,
    repeat,
    begin,
    end,
    boundary,
    no_boundary
  };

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
    take_lasting_flags();
    const bool anchored = in_.rest.starts_with('^');
    if (in_.rest.starts_with("^(?=") || in_.rest.starts_with("^(?!")) in_.take("^");
    while (anchored && (in_.rest.starts_with("(?=") || in_.rest.starts_with("(?!"))) {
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
        if (!take_lasting_flags()) sequence.parts.push_back(repeated(atom(depth)));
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

  /// Takes flags such as `?i` or `?s-i`, if they come next and `closer` follows them.
  bool take_flags(std::string_view opener, char closer) {
    if (!in_.rest.starts_with(opener)) return false;
    const size_t end = in_.rest.find_first_not_of("isu-", opener.size());
    if (end == std::string_view::npos || in_.rest[end] != closer) return false;
    bool on = true;
    for (const char flag : in_.rest.substr(0, end)) {
      if (flag == '-') on = false;
      if (flag == 'i') in_.ignores_case = on;
      if (flag == 's') dot_is_any_ = on;
    }
    in_.rest.remove_prefix(end + 1);
    return true;
  }

  /// They last to the end of the group that they are in.
  bool take_lasting_flags() { return take_flags("(?", ')'); }

  RegexTerm group_rest(int depth, bool may_have_flags = false) {
    const std::pair outer_flags(in_.ignores_case, dot_is_any_);
    if (may_have_flags && !take_flags("?", ':') && in_.rest.starts_with('?')) {
      in_.refuse("has a flag or a look-around that is not supported");
    }
    RegexTerm term = choice(depth);
    if (!in_.take(")")) in_.refuse("lacks a )");
    std::tie(in_.ignores_case, dot_is_any_) = outer_flags;
    return term;
  }

  RegexTerm group(int depth) {
    const bool looks_behind = in_.rest.starts_with("?<=") || in_.rest.starts_with("?<!");
    const bool named = !looks_behind && (in_.take("?<") || in_.take("?P<"));
    while (named && !in_.take(">")) in_.take_character();
    return group_rest(depth + 1, !named);
  }

  RegexTerm atom(int depth) {
    if (in_.take_count()) in_.refuse("repeats nothing");
    if (in_.take("(")) return group(depth);
    if (in_.take("^") || in_.take("\\A")) return {Kind::begin};
    if (in_.take("$") || in_.take("\\Z") || in_.take("\\z")) return {Kind::end};
    if (in_.take("\\b")) return {Kind::boundary};
    if (in_.take("\\B")) return {Kind::no_boundary};
    if (in_.take(".")) {
      const CharSet line_ends = {{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
      return {Kind::character, {}, dot_is_any_ ? CharSet::all() : ~line_ends};
    }
    return {Kind::character, {}, in_.take("[") ? in_.take_class() : in_.take_set()};
  }

  Scanner in_;
  bool dot_is_any_ = false;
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
    // Only with `\b` does it matter what kind of character came last, and what kind comes next.
    const CharSet word =
        has_boundaries_ ? CharSet{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}} : CharSet();
    const std::vector<CharRange>& words = word.ranges();
    const std::vector<CharRange> others =
        has_boundaries_ ? (~word).ranges() : std::vector<CharRange>{{0, kLastCharacter}};
    using Key = std::pair<Subset, Last>;
    const auto describe = [&](const Key& key, Dfa::State& state, const auto& number) {
      const bool at_begin = key.second == Last::nothing;
      const bool after_word = key.second == Last::word;
      state.accepts =
          std::ranges::binary_search(close(key.first, at_begin, true, after_word), last_);
      const auto add_moves = [&](const std::vector<CharRange>& kind, Last next) {
        const Subset reached =
            close(key.first, at_begin, false, after_word != (next == Last::word));
        const auto add_edges = [&](CharRange range, const Subset& targets) {
          for (const CharRange& part : kind) {
            const CharRange both = {std::max(range.first, part.first),
                                    std::min(range.last, part.last)};
            if (both.first <= both.last) state.edges.push_back({both, number(Key(targets, next))});
          }
        };
        if (any_end_ && std::ranges::binary_search(reached, last_)) {
          return add_edges({0, kLastCharacter}, Subset{last_});
        }
        for_each_move(reached, add_edges);
      };
      add_moves(others, Last::other);
      if (!has_boundaries_) return;
      add_moves(words, Last::word);
      std::ranges::sort(state.edges, {}, &Dfa::Edge::range);
    };
    return Dfa::explore(Key({0}, Last::nothing), budget_, describe);
  }

 private:
  using Kind = RegexTerm::Kind;
  using Subset = std::vector<int>;

  /// The character before a place.
  enum class Last : uint8_t { nothing, word, other };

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
      has_boundaries_ |= term.kind == Kind::boundary || term.kind == Kind::no_boundary;
    }
    return to;
  }

  Subset close(Subset pending, bool at_begin, bool at_end, bool at_boundary) {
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
            (at_end && term->kind == Kind::end) ||
            term->kind == (at_boundary ? Kind::boundary : Kind::no_boundary)) {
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
  bool has_boundaries_ = false;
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
