#include "text/grammar/builder.h"

#include <algorithm>
#include <optional>
#include <span>
#include <string>

#include "text/utf8.h"

namespace tokenmill::grammar {
namespace {

/// Longer repetitions are made of runs of this length, so a count costs only its logarithm.
constexpr int64_t kRunLength = 256;

/// Cuts `range` into parts in whose UTF-8 every byte varies independently of the others.
void split_for_utf8(CharRange range, std::vector<CharRange>& parts) {
  const auto [first, last] = range;
  const auto split_after = [&](char32_t middle) {
    split_for_utf8({range.first, middle}, parts);
    split_for_utf8({middle + 1, range.last}, parts);
  };
  for (const char32_t longest : {0x7FU, 0x7FFU, 0xFFFFU}) {
    if (first <= longest && last > longest) return split_after(longest);
  }
  for (const char32_t low : {0x3FU, 0xFFFU, 0x3FFFFU}) {
    if (last < 0x80 || (first | low) == (last | low)) break;
    if ((first & low) != 0) return split_after(first | low);
    if ((last & low) != low) return split_after((last & ~low) - 1);
  }
  parts.push_back(range);
}

/// The values of one byte in such a part. Empty past its last.
std::optional<CharRange> utf8_bytes_at(CharRange part, size_t index) {
  const std::string first = to_utf8(part.first);
  const std::string last = to_utf8(part.last);
  if (index >= first.size()) return std::nullopt;
  return CharRange{static_cast<uint8_t>(first[index]), static_cast<uint8_t>(last[index])};
}

const CharSet& unescaped_in_json() {
  static const CharSet kSet = ~CharSet{{0, 0x1F}, {'"', '"'}, {'\\', '\\'}};
  return kSet;
}

bool is_bare_ascii(const CharSet& set, Spelling spelling) {
  if (set.empty()) return true;
  if (set.ranges().back().last >= 0x80) return false;
  return spelling == Spelling::plain ||
         (set.ranges()[0].first >= 0x20 && !set.contains('"') && !set.contains('\\'));
}

}  // namespace

Node Builder::node() {
  budget_.spend(2);
  ends_.push_back(false);
  return static_cast<Node>(ends_.size()) - 1;
}

Rule Builder::rule() {
  const Rule made{node()};
  const Node end = node();
  ends_[end] = true;
  return made;
}

void Builder::add_edge(const Network::Edge& edge) {
  budget_.spend(6);
  edges_.push_back(edge);
}

void Builder::link(Node from, Node to) {
  add_edge({from, to, Network::kNothing});
}

void Builder::add_bytes(Node from, Node to, CharRange range) {
  add_edge({from, to, Network::kBytes, static_cast<uint8_t>(range.first),
            static_cast<uint8_t>(range.last)});
}

Node Builder::literal(Node from, std::string_view bytes) {
  for (const char byte : bytes) {
    const Node to = node();
    add_bytes(from, to, {static_cast<uint8_t>(byte), static_cast<uint8_t>(byte)});
    from = to;
  }
  return from;
}

Node Builder::optional(Node from, std::string_view bytes) {
  const Node to = node();
  link(from, to);
  link(literal(from, bytes), to);
  return to;
}

Node Builder::open_map(Node from) {
  const Node to = node();
  add_edge({from, to, Network::kBytes, '{', '{', true});
  return to;
}

Node Builder::open_set(Node from) {
  const Node to = node();
  add_edge({from, to, Network::kBytes, '[', '[', true});
  return to;
}

Node Builder::call(Node from, Rule callee) {
  const Node to = node();
  add_edge({from, to, callee.start});
  return to;
}

Rule Builder::run_of(Rule callee) {
  if (!runs_.contains(callee.start)) {
    const Rule run = rule_of([&](Node from) { return exactly(from, callee, kRunLength); });
    runs_.emplace(callee.start, run);
  }
  return runs_.at(callee.start);
}

Node Builder::exactly(Node from, Rule callee, int64_t count) {
  if (count > kRunLength) {
    from = exactly(from, run_of(callee), count / kRunLength);
    count %= kRunLength;
  }
  for (; count > 0; --count) from = call(from, callee);
  return from;
}

Node Builder::at_most(Node from, Rule callee, int64_t count) {
  const Node to = node();
  if (count > kRunLength) {
    const Rule run = run_of(callee);
    link(at_most(at_most(from, run, count / kRunLength - 1), callee, kRunLength - 1), to);
    from = exactly(from, run, count / kRunLength);
    count %= kRunLength;
  }
  for (; count > 0; --count) {
    link(from, to);
    from = call(from, callee);
  }
  link(from, to);
  return to;
}

Node Builder::repeat(Node from, Rule callee, Count count) {
  if (count.most != Count::kUnlimited && count.most < count.least) return node();
  from = exactly(from, callee, count.least);
  if (count.most != Count::kUnlimited) return at_most(from, callee, count.most - count.least);
  const Node loop = node();
  link(from, loop);
  add_edge({loop, loop, callee.start});
  return loop;
}

// Paths share their starts and their ends, so a matcher has one choice for each byte, and sees few
// states inside a character.
void Builder::add_utf8(Node from, Node to, const CharSet& set) {
  using Moves = std::vector<std::pair<CharRange, Node>>;
  std::vector<CharRange> parts;
  for (const CharRange& range : set.ranges()) split_for_utf8(range, parts);
  budget_.spend(8 * parts.size());

  std::map<Moves, Node> nodes = {{Moves(), to}};
  const auto add_moves = [&](Node at, const Moves& moves) {
    for (const auto& [bytes, target] : moves) add_bytes(at, target, bytes);
  };
  // From byte `index` on, of parts that agree before it. There they agree too, or do not overlap.
  const auto moves_of = [&](const auto& self, std::span<const CharRange> rest,
                            size_t index) -> Moves {
    Moves moves;
    while (!rest.empty()) {
      const std::optional<CharRange> bytes = utf8_bytes_at(rest[0], index);
      if (!bytes) break;
      size_t alike = 1;
      while (alike < rest.size() && utf8_bytes_at(rest[alike], index) == bytes) ++alike;
      const auto [tail, is_new] = nodes.try_emplace(self(self, rest.first(alike), index + 1));
      if (is_new) add_moves(tail->second = node(), tail->first);
      moves.emplace_back(*bytes, tail->second);
      rest = rest.subspan(alike);
    }
    return moves;
  };
  add_moves(from, moves_of(moves_of, parts, 0));
}

// Control characters get one \u spelling each. Others get theirs only in a set that has all
// beyond ASCII, as free text does.
void Builder::add_escapes(Node from, Node to, const CharSet& set) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  const Node backslash = literal(from, "\\");
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    if (set.contains(kEscaped[i])) link(literal(backslash, kLetters.substr(i, 1)), to);
  }
  const Node digits = literal(backslash, "u");
  const Node zeros = literal(digits, "00");
  for (unsigned control = 0; control < 0x20; ++control) {
    if (set.contains(control)) link(literal(zeros, fmt::format("{:02x}", control)), to);
  }
  if (!(~set & CharSet{{0x80, kLastCharacter}}).empty()) return;

  const auto spell = [&](Node at, std::initializer_list<std::string_view> places) {
    for (const std::string_view place : places) {
      std::vector<CharRange> ranges;
      for (const char32_t digit : place) {
        ranges.push_back({digit, digit});
        if (digit >= 'a') ranges.push_back({digit - 'a' + 'A', digit - 'a' + 'A'});
      }
      at = character(at, CharSet(std::move(ranges)), Spelling::plain);
    }
    return at;
  };
  constexpr std::string_view kHex = "0123456789abcdef";
  link(spell(zeros, {"89abcdef", kHex}), to);
  link(spell(digits, {"0", kHex.substr(1), kHex, kHex}), to);
  link(spell(digits, {"123456789abcef", kHex, kHex, kHex}), to);
  link(spell(digits, {"d", "01234567", kHex, kHex}), to);
  const Node high_surrogate = spell(digits, {"d", "89ab", kHex, kHex});
  link(spell(literal(high_surrogate, "\\u"), {"d", "cdef", kHex, kHex}), to);
}

Rule Builder::character_rule(const CharSet& set, Spelling spelling) {
  budget_.spend(set.ranges().size());
  const auto [entry, is_new] = character_rules_.try_emplace({set, spelling});
  if (!is_new) return entry->second;
  const Rule made = entry->second = rule();
  add_utf8(made.start, made.end(), spelling == Spelling::json ? set & unescaped_in_json() : set);
  if (spelling == Spelling::json) add_escapes(made.start, made.end(), set);
  return made;
}

void Builder::add_characters(Node from, Node to, const CharSet& set, Spelling spelling) {
  if (is_bare_ascii(set, spelling)) {
    for (const CharRange& range : set.ranges()) add_bytes(from, to, range);
  } else {
    add_edge({from, to, character_rule(set, spelling).start});
  }
}

Node Builder::character(Node from, const CharSet& set, Spelling spelling) {
  const Node to = node();
  add_characters(from, to, set, spelling);
  return to;
}

Node Builder::text(Node from, const Dfa& texts, Spelling spelling, Count length) {
  constexpr int64_t kManyNodes = 4096;
  const bool limited = length.most != Count::kUnlimited;
  const int64_t top = limited ? length.most : length.least;
  // Where each state comes once for every length, a call is smaller than the ranges that it reads.
  const bool by_calls = top * std::ssize(texts.states) > kManyNodes;
  struct Move {
    int target;
    CharSet characters;
    std::optional<Rule> rule;
  };
  std::vector<std::vector<Move>> moves;
  for (const Dfa::State& state : texts.states) {
    std::map<int, std::vector<CharRange>> by_target;
    budget_.spend(1 + state.edges.size());
    for (const Dfa::Edge& edge : state.edges) by_target[edge.target].push_back(edge.range);
    moves.emplace_back();
    for (auto& [target, ranges] : by_target) {
      Move& move = moves.back().emplace_back(Move{target, CharSet(std::move(ranges))});
      if (!is_bare_ascii(move.characters, spelling) ||
          (by_calls && move.characters.ranges().size() > 1)) {
        move.rule = character_rule(move.characters, spelling);
      }
    }
  }

  const Node to = node();
  std::map<std::pair<int64_t, int>, Node> nodes;  // By length so far, up to the top, and state.
  std::vector<decltype(nodes)::const_iterator> pending;
  const auto node_at = [&](int64_t count, int state) {
    const auto [entry, is_new] = nodes.try_emplace({count, state});
    if (is_new) pending.emplace_back(entry);
    return is_new ? entry->second = node() : entry->second;
  };
  link(from, node_at(0, 0));
  while (!pending.empty()) {
    const auto [count, state] = pending.back()->first;
    const Node at = pending.back()->second;
    pending.pop_back();
    if (texts.states[state].accepts && count >= length.least) link(at, to);
    if (limited && count == top) continue;
    for (const Move& move : moves[state]) {
      const Node next = node_at(std::min(count + 1, top), move.target);
      if (move.rule) {
        add_edge({at, next, move.rule->start});
      } else {
        add_characters(at, next, move.characters, spelling);
      }
    }
  }
  return to;
}

std::vector<bool> Builder::live_nodes(Mark mark) {
  const auto edges = std::span(edges_).subspan(mark.edges);
  budget_.spend(edges.size() / 2 + ends_.size() / 1024);
  std::vector<bool> found = ends_;
  std::fill(found.begin(), found.begin() + mark.nodes, true);
  return nodes_that_end(edges, std::move(found), true);
}

Network Builder::finish(Rule root) {
  // Nothing calls this rule, so reaching its end means that all of the text has matched.
  const Rule whole = rule_of([&](Node from) { return call(from, root); });
  return {std::move(edges_), std::move(ends_), whole};
}

}  // namespace tokenmill::grammar
