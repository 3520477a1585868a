#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string_view>
#include <utility>

#include "text/grammar/automaton.h"
#include "text/grammar/member_names.h"

namespace tokenmill::grammar {

class TokenIndex;

/// Where a text stands in a grammar, and among the names of its objects.
struct Place {
  State state = kNoMatch;
  MemberNames::Cursor names;
};

/// Runs an automaton such that no object gets a name twice, and no text is led to where only such
/// a name could follow. It lives for one question, and draws on the automaton's budget.
class NameCheck {
 public:
  NameCheck(Automaton& automaton, const MemberNames& names)
      : automaton_(automaton), names_(names) {}

  /// Moves `place` on. False if the bytes may not come there.
  bool advance(Place& place, std::string_view bytes);

  /// Takes out of the automaton's mask for `place` the tokens that advance() refuses.
  void narrow(const Place& place, const TokenIndex& tokens, std::span<uint32_t> mask);

 private:
  Place copy(const Place& place);
  bool step(Place& place, char byte);
  bool can_go_on(const Place& place);
  bool finds_new_name(const Place& start);
  void narrow_name(const Place& place, const TokenIndex& tokens, std::span<uint32_t> mask);

  Automaton& automaton_;
  const MemberNames& names_;
  /// Whether a committed object has a name left, by its depth and the state after the quote.
  std::map<std::pair<size_t, State>, bool> has_new_name_;
};

}  // namespace tokenmill::grammar
