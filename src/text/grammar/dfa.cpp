#include "text/grammar/dfa.h"

#include <algorithm>
#include <utility>

#include "text/utf8.h"

namespace tokenmill::grammar {
namespace {

/// The first edge that does not end before `character`.
auto edge_from(const std::vector<Dfa::Edge>& edges, char32_t character) {
  return std::ranges::partition_point(
      edges, [&](const Dfa::Edge& edge) { return edge.range.last < character; });
}

/// The texts of `a` that `b` has, or that it lacks.
Dfa product(const Dfa& a, const Dfa& b, bool in_b, Budget& budget) {
  constexpr int kOutside = -1;
  const Dfa::State outside;
  const auto describe = [&](std::pair<int, int> key, Dfa::State& state, const auto& number) {
    const Dfa::State& left = a.states[key.first];
    const Dfa::State& right = key.second == kOutside ? outside : b.states[key.second];
    state.accepts = left.accepts && right.accepts == in_b;
    budget.spend(left.edges.size());
    for (const Dfa::Edge& edge : left.edges) {
      const auto add = [&](char32_t first, char32_t last, int target) {
        if (in_b && target == kOutside) return;
        state.edges.push_back({{first, last}, number(std::pair(edge.target, target))});
      };
      char32_t next = edge.range.first;
      for (auto other = edge_from(right.edges, next);
           other != right.edges.end() && other->range.first <= edge.range.last; ++other) {
        if (next < other->range.first) add(next, other->range.first - 1, kOutside);
        const char32_t last = std::min(edge.range.last, other->range.last);
        add(std::max(next, other->range.first), last, other->target);
        next = last + 1;
      }
      if (next <= edge.range.last) add(next, edge.range.last, kOutside);
    }
  };
  return Dfa::explore(std::pair(0, 0), budget, describe);
}

}  // namespace

Dfa Dfa::of_length(int least, int most, Budget& budget) {
  return explore(0, budget, [&](int length, State& state, const auto& number) {
    state.accepts = length >= least;
    if (length == most) return;
    const int next = most < 0 ? std::min(length + 1, least) : length + 1;
    state.edges.push_back({{0, kLastCharacter}, number(next)});
  });
}

Dfa Dfa::of_words(std::span<const std::string> words, Budget& budget) {
  std::vector<std::string_view> sorted(words.begin(), words.end());
  std::sort(sorted.begin(), sorted.end());
  Dfa trie;
  trie.states.emplace_back();
  for (std::string_view rest : sorted) {
    budget.spend(1 + 4 * rest.size());
    int at = 0;
    while (!rest.empty()) {
      const char32_t code = take_char(rest).code;
      const std::vector<Edge>& edges = trie.states[at].edges;
      if (edges.empty() || edges.back().range.first != code) {
        const auto target = static_cast<int>(trie.states.size());
        trie.states[at].edges.push_back({{code, code}, target});
        trie.states.emplace_back();
      }
      at = trie.states[at].edges.back().target;
    }
    trie.states[at].accepts = true;
  }
  return trie;
}

bool Dfa::matches(std::string_view text) const {
  const State* state = states.data();
  while (!text.empty()) {
    const char32_t code = take_char(text).code;
    const auto edge = edge_from(state->edges, code);
    if (edge == state->edges.end() || edge->range.first > code) return false;
    state = &states[edge->target];
  }
  return state->accepts;
}

bool Dfa::empty() const {
  return std::ranges::none_of(states, &State::accepts);
}

int64_t Dfa::count(int64_t enough, Budget& budget) const {
  int64_t total = 0;
  std::map<int, int64_t> ways = {{0, 1}};  // To each state, with texts of one length.
  // After as many lengths without a text as there are states, there are no more.
  for (size_t barren = 0; !ways.empty() && barren <= states.size() && total < enough; ++barren) {
    std::map<int, int64_t> longer;
    for (const auto& [state, texts] : ways) {
      if (states[state].accepts) {
        total += texts;
        barren = 0;
      }
      budget.spend(4 + 2 * states[state].edges.size());
      for (const auto& [range, target] : states[state].edges) {
        int64_t& sum = longer[target];
        sum = std::min(enough, sum + texts * (range.last - range.first + 1));
      }
    }
    ways = std::move(longer);
  }
  return std::min(total, enough);
}

Dfa intersect(const Dfa& a, const Dfa& b, Budget& budget) {
  return product(a, b, true, budget);
}

Dfa subtract(const Dfa& a, const Dfa& b, Budget& budget) {
  return product(a, b, false, budget);
}

Dfa unite(const Dfa& a, const Dfa& b, Budget& budget) {
  const Dfa all = Dfa::of_length(0, -1, budget);
  return subtract(all, subtract(subtract(all, a, budget), b, budget), budget);
}

}  // namespace tokenmill::grammar
