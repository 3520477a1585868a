#include "text/grammar/repeat_check.h"

#include <algorithm>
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

Place RepeatCheck::copy(const Place& place) {
  automaton_.budget().spend(2 + place.entries.bytes() / 256);
  return place;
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
bool RepeatCheck::escapes_in_one_byte(const Place& place, std::vector<Place>& others) {
  // Blanks between values change nothing, and are never needed.
  const bool at_name = place.entries.phase == EntryPhase::before_name;
  const int last = at_name ? '}' : 0xFF;
  for (int byte = place.entries.in_string() ? ' ' : '"'; byte <= last; ++byte) {
    if (automaton_.next(place.state, static_cast<uint8_t>(byte)) == kNoMatch) continue;
    Place next = copy(place);
    if (!step(next, static_cast<char>(byte))) continue;
    if (!entries_.may_repeat(next.entries)) return true;
    others.push_back(std::move(next));
  }
  automaton_.budget().spend(at_name ? 2 : 8);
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
  for (Place place = copy(start);;) {
    next.clear();
    const auto known = forks_.find(place);
    if (known != forks_.end() ? known->second : escapes_in_one_byte(place, next)) break;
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
  const auto check = [&](std::span<const TokenId> some) {
    for (const TokenId token : some) {
      if (!mask_has(mask, token)) continue;
      Place next = copy(place);
      if (!advance(next, tokens.text(token))) forbid_token(mask, token);
    }
  };
  // A later entry follows a comma, and that a quote or a bracket unless this place is between some.
  const bool between = place.entries.phase != EntryPhase::outside && !place.entries.in_string();
  check(between ? tokens.with_comma() : tokens.with_late_comma());
  // Only its end shows that an element is an earlier one with its members in another order.
  if (!place.entries.sets.empty() && place.entries.sets[0].depth < place.entries.depth()) {
    check(tokens.with_closing_bracket());
  }
}

/// Visits only the tokens that keep to an entry that is taken.
void RepeatCheck::narrow_entry(const Place& place, const TokenIndex& tokens,
                               std::span<uint32_t> mask) {
  struct Level {
    Place place;
    bool repeated = false;
  };
  std::vector<Level> path = {{copy(place)}};
  tokens.visit([&](size_t depth, uint8_t byte, TokenId token) {
    const State next = automaton_.next(path[depth].place.state, byte);
    if (next == kNoMatch) return false;
    Level level = {{next}, true};
    if (!path[depth].repeated) {
      level.place = copy(path[depth].place);
      level.repeated = !step(level.place, static_cast<char>(byte));
    }
    if (!level.repeated && !entries_.may_repeat(level.place.entries)) return false;
    if (token >= 0 && (level.repeated || !can_go_on(level.place))) forbid_token(mask, token);
    path.resize(depth + 1);
    path.push_back(std::move(level));
    return true;
  });
}

}  // namespace tokenmill::grammar
