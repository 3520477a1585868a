#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "text/grammar/automaton.h"
#include "text/grammar/entries.h"

namespace tokenmill::grammar {

class TokenIndex;

/// Where a text stands in a grammar, and among the entries of its objects and sets.
struct Place {
  State state = kNoMatch;
  Entries::Cursor entries;

  auto operator<=>(const Place&) const = default;
};

/// Runs an automaton such that no object gets a name twice and no set an element, and no text is
/// led to where only such an entry could follow. It lives for one question, and draws on the
/// automaton's budget.
class RepeatCheck {
 public:
  RepeatCheck(Automaton& automaton, const Entries& entries)
      : automaton_(automaton), entries_(entries) {}

  /// Moves `place` on. False if the bytes may not come there.
  bool advance(Place& place, std::string_view bytes);

  /// Takes out of the automaton's mask for `place` the tokens that advance() refuses.
  void narrow(const Place& place, const TokenIndex& tokens, std::span<uint32_t> mask);

 private:
  void copy(const Place& from, Place& to);
  bool step(Place& place, char byte);
  bool can_go_on(const Place& start);
  bool gets_past_by_first_bytes(Place& place);
  bool gets_past_in_one_byte(const Place& place, std::vector<Place>& others);
  void narrow_entry(const Place& place, const TokenIndex& tokens, std::span<uint32_t> mask);

  Automaton& automaton_;
  const Entries& entries_;
  std::map<Place, bool> forks_;  ///< What can_go_on() has found where there was a choice.
};

}  // namespace tokenmill::grammar
