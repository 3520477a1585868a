#include "text/grammar/repeat_check.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "text/grammar/token_index.h"

namespace tokenmill::grammar {
namespace {

using EntryPhase = Entries::Phase;

bool mask_has(std::span<const uint32_t> mask, TokenId token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

void forbid_token(std::span<uint32_t> mask, TokenId token) {
  mask[token / 32] &= ~(1U << (token % 32));
}

}  // namespace

void RepeatCheck::copy(const Place& from, Place& to) {
  automaton_.budget().spend(2 + from.entries.bytes() / 256);
  to = from;
}

bool RepeatCheck::step(Place& place, char byte) {
  const State before = place.state;
  place.state = automaton_.next(before, static_cast<uint8_t>(byte));
  if (place.state == kNoMatch) return false;
  const bool outside = place.entries.phase == EntryPhase::outside;
  const bool matters = byte == '[' ? !place.entries.in_string() : byte == '{' && outside;
  const bool opens = matters && automaton_.opens_distinct(before, byte);
  return (outside && !opens) || entries_.read(place.entries, byte, opens && byte == '[');
}

bool RepeatCheck::advance(Place& place, std::string_view bytes) {
  if (!automaton_.network().has_distinct()) {
    place.state = automaton_.next(place.state, bytes);
    return place.state != kNoMatch;
  }
  return std::ranges::all_of(bytes, [&](char byte) { return step(place, byte); }) &&
         can_go_on(place);
}

/// Whether a byte leads past all entries that are taken. If not, `others` is where bytes do lead.
bool RepeatCheck::gets_past_in_one_byte(const Place& place, std::vector<Place>& others) {
  // Blanks between values change nothing, and are never needed.
  const int last = place.entries.in_string() ? 0xFF : '}';
  Place next;
  for (int byte = place.entries.in_string() ? int{' '} : int{'"'}; byte <= last; ++byte) {
    if (automaton_.next(place.state, static_cast<uint8_t>(byte)) == kNoMatch) continue;
    copy(place, next);
    if (!step(next, static_cast<char>(byte))) continue;
    if (!entries_.may_repeat(next.entries)) return true;
    others.push_back(next);
  }
  automaton_.budget().spend(8);
  return false;
}

/// Whether a few bytes, each the first that may come, lead past all entries that are taken. They
/// nearly always do, at a fraction of the cost of a search.
bool RepeatCheck::gets_past_by_first_bytes(Place& place) {
  constexpr int kMostBytes = 12;
  for (int i = 0; i < kMostBytes; ++i) {
    uint8_t byte = place.entries.in_string() && place.entries.escape == 0 ? '#' : '"';
    while (byte <= '}' && automaton_.next(place.state, byte) == kNoMatch) ++byte;
    automaton_.budget().spend(1 + place.entries.bytes() / 256);
    if (byte > '}' || !step(place, static_cast<char>(byte))) return false;
    if (!entries_.may_repeat(place.entries)) return true;
  }
  return false;
}

// The grammar has no dead ends, and never needs more entries than there are different ones. So a
// text can be completed once it is past those that are taken.
bool RepeatCheck::can_go_on(const Place& start) {
  if (!entries_.may_repeat(start.entries)) return true;
  struct Fork {
    bool* can_go_on;
    std::vector<Place> untried;
  };
  std::vector<Fork> path;
  std::vector<Place> next;
  Place place;
  copy(start, place);
  if (gets_past_by_first_bytes(place)) return true;
  copy(start, place);
  while (true) {
    next.clear();
    const auto known = forks_.find(place);
    if (known != forks_.end() ? known->second : gets_past_in_one_byte(place, next)) break;
    if (next.size() == 1) {
      place = std::move(next[0]);
      continue;
    }
    if (!next.empty()) {
      // These are kept, so steps must bound their memory too.
      automaton_.budget().spend((1 + next.size()) * (16 + place.entries.bytes() / 16));
      path.push_back({&forks_[std::move(place)], std::exchange(next, {})});
    }
    while (!path.empty() && path.back().untried.empty()) path.pop_back();
    if (path.empty()) return false;
    place = std::move(path.back().untried.back());
    path.back().untried.pop_back();
  }
  for (const Fork& fork : path) *fork.can_go_on = true;
  return true;
}

void RepeatCheck::narrow(const Place& place, const TokenIndex& tokens, std::span<uint32_t> mask) {
  if (!automaton_.network().has_distinct()) return;
  if (entries_.may_repeat(place.entries)) narrow_entry(place, tokens, mask);
  Place next;
  const auto check = [&](std::span<const TokenId> some) {
    for (const TokenId token : some) {
      if (!mask_has(mask, token)) continue;
      copy(place, next);
      if (!advance(next, tokens.text(token))) forbid_token(mask, token);
    }
  };
  // A later entry follows a comma, and that a quote or a bracket unless this place is between some.
  const bool outside = place.entries.phase == EntryPhase::outside;
  check(outside || place.entries.in_string() ? tokens.with_comma_after_quote()
                                             : tokens.with_comma());
  if (outside && automaton_.network().has_sets()) check(tokens.with_comma_after_bracket());
  // Only its end shows that an element is an earlier one with its members in another order.
  if (!place.entries.sets.empty() && place.entries.sets[0].depth < place.entries.depth()) {
    check(tokens.with_closing_bracket());
  }
}

/// Visits only the tokens that keep to an entry that is taken.
void RepeatCheck::narrow_entry(const Place& place, const TokenIndex& tokens,
                               std::span<uint32_t> mask) {
  // A run of blanks between values shares one, as only its first can change anything.
  struct Reading {
    Place place;
    bool in_blanks = false;
    std::optional<bool> goes_on;
  };
  struct Level {
    State state;
    size_t reading;
  };
  constexpr size_t kRepeated = std::numeric_limits<size_t>::max();
  std::vector<Reading> readings(1);
  copy(place, readings[0].place);
  std::vector<Level> path = {{place.state, 0}};
  Place next;
  tokens.visit([&](size_t depth, uint8_t byte, TokenId token) {
    Level level = {automaton_.next(path[depth].state, byte), path[depth].reading};
    if (level.state == kNoMatch) return false;
    if (level.reading != kRepeated && (byte > ' ' || !readings[level.reading].in_blanks)) {
      copy(readings[level.reading].place, next);
      next.state = path[depth].state;
      const bool is_new = step(next, static_cast<char>(byte));
      if (is_new && !entries_.may_repeat(next.entries)) return false;
      readings.resize(level.reading + 1);
      level.reading = is_new ? readings.size() : kRepeated;
      if (is_new) readings.push_back({next, byte <= ' ' && !next.entries.in_string()});
    }
    if (token >= 0 && level.reading == kRepeated) {
      forbid_token(mask, token);
    } else if (token >= 0) {
      Reading& reading = readings[level.reading];
      if (!reading.goes_on) reading.goes_on = can_go_on(reading.place);
      if (!*reading.goes_on) forbid_token(mask, token);
    }
    path.resize(depth + 1);
    path.push_back(level);
    return true;
  });
}

}  // namespace tokenmill::grammar
