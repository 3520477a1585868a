#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/grammar/budget.h"
#include "text/grammar/char_set.h"

namespace tokenmill::grammar {

/// A set of texts, as a deterministic automaton over characters. Unlike grammars, these can be
/// intersected and subtracted, which is how several demands on one string or number are met.
struct Dfa {
  struct Edge {
    CharRange range;
    int target;
  };

  struct State {
    std::vector<Edge> edges;  ///< Ascending and disjoint.
    bool accepts = false;
  };

  /// Texts of `least` to `most` characters; a negative `most` is no limit.
  static Dfa of_length(int least, int most, Budget& budget);
  static Dfa of_words(std::span<const std::string> words, Budget& budget);

  /// Numbers the keys that can be reached from `start`. `describe(key, state, number)` fills in a
  /// key's state, and calls `number(key)` for the target of each edge.
  template <typename Key, typename Describe>
  static Dfa explore(Key start, Budget& budget, const Describe& describe) {
    constexpr size_t kStepsPerState = 32;
    std::map<Key, int> numbers;
    std::vector<const Key*> keys;
    const auto number = [&](Key key) {
      const auto [entry, is_new] = numbers.emplace(std::move(key), static_cast<int>(keys.size()));
      if (is_new) keys.push_back(&entry->first);
      budget.spend(is_new ? kStepsPerState : 2);
      return entry->second;
    };
    number(std::move(start));
    Dfa dfa;
    while (dfa.states.size() < keys.size()) {
      State state;
      describe(*keys[dfa.states.size()], state, number);
      dfa.states.push_back(std::move(state));
    }
    return dfa;
  }

  bool matches(std::string_view text) const;
  bool empty() const;

  /// How many texts it has, or `enough` if that is less.
  int64_t count(int64_t enough, Budget& budget) const;

  std::vector<State> states;  ///< The first is the start.
};

Dfa intersect(const Dfa& a, const Dfa& b, Budget& budget);
Dfa subtract(const Dfa& a, const Dfa& b, Budget& budget);
Dfa unite(const Dfa& a, const Dfa& b, Budget& budget);

}  // namespace tokenmill::grammar
