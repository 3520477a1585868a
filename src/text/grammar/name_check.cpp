#include "text/grammar/name_check.h"

#include <algorithm>
#include <vector>

#include "text/grammar/token_index.h"

namespace tokenmill::grammar {
namespace {

using NamePhase = MemberNames::Phase;

bool mask_has(std::span<const uint32_t> mask, TokenId token) {
  return (mask[token / 32] >> (token % 32) & 1) != 0;
}

void forbid_token(std::span<uint32_t> mask, TokenId token) {
  mask[token / 32] &= ~(1U << (token % 32));
}

}  // namespace

Place NameCheck::copy(const Place& place) {
  automaton_.budget().spend(2 + place.names.name.size() / 256 + place.names.added.size());
  return place;
}

bool NameCheck::step(Place& place, char byte) {
  const State before = place.state;
  place.state = automaton_.next(before, static_cast<uint8_t>(byte));
  if (place.state == kNoMatch) return false;
  if (place.names.phase == NamePhase::outside && (byte != '{' || !automaton_.opens_map(before))) {
    return true;
  }
  return names_.read(place.names, byte);
}

bool NameCheck::advance(Place& place, std::string_view bytes) {
  if (!automaton_.network().has_maps()) {
    place.state = automaton_.next(place.state, bytes);
    return place.state != kNoMatch;
  }
  return std::ranges::all_of(bytes, [&](char byte) { return step(place, byte); }) &&
         can_go_on(place);
}

// The grammar has no dead ends, and never needs a second unlisted member. So a text can be
// completed once it is past the names that are taken.
bool NameCheck::can_go_on(const Place& place) {
  if (!names_.may_repeat(place.names)) return true;
  if (place.names.phase == NamePhase::in_name) return finds_new_name(place);
  Place inside = copy(place);
  if (!step(inside, '"')) return false;
  if (!inside.names.added.empty()) return finds_new_name(inside);
  const std::pair key(inside.names.depth(), inside.state);
  if (!has_new_name_.contains(key)) has_new_name_.emplace(key, finds_new_name(inside));
  return has_new_name_.at(key);
}

bool NameCheck::finds_new_name(const Place& start) {
  constexpr size_t kStepsPerPlace = 16;
  for (std::vector<Place> pending = {copy(start)}; !pending.empty();) {
    const Place place = std::move(pending.back());
    pending.pop_back();
    for (int byte = ' '; byte <= 0xFF; ++byte) {
      if (automaton_.next(place.state, static_cast<uint8_t>(byte)) == kNoMatch) continue;
      Place next = copy(place);
      if (!step(next, static_cast<char>(byte))) continue;
      if (!names_.may_repeat(next.names)) return true;
      pending.push_back(std::move(next));
    }
    automaton_.budget().spend(kStepsPerPlace);
  }
  return false;
}

void NameCheck::narrow(const Place& place, const TokenIndex& tokens, std::span<uint32_t> mask) {
  if (!automaton_.network().has_maps()) return;
  if (names_.may_repeat(place.names)) narrow_name(place, tokens, mask);
  // A later name follows a comma, and that follows the end of a string unless this place does.
  const bool after_strings = place.names.phase == NamePhase::between;
  for (const TokenId token :
       after_strings ? tokens.with_comma() : tokens.with_comma_after_quote()) {
    if (!mask_has(mask, token)) continue;
    Place next = copy(place);
    if (!advance(next, tokens.text(token))) forbid_token(mask, token);
  }
}

/// Visits only the tokens that keep to a name that is taken.
void NameCheck::narrow_name(const Place& place, const TokenIndex& tokens,
                            std::span<uint32_t> mask) {
  struct Level {
    Place place;
    bool repeated = false;
  };
  std::vector<Level> path = {{copy(place)}};
  tokens.visit([&](size_t depth, uint8_t byte, TokenId token) {
    if (automaton_.next(path[depth].place.state, byte) == kNoMatch) return false;
    Level level = {copy(path[depth].place), path[depth].repeated};
    if (!step(level.place, static_cast<char>(byte))) level.repeated = true;
    if (!level.repeated && !names_.may_repeat(level.place.names)) return false;
    if (token >= 0 && (level.repeated || !can_go_on(level.place))) forbid_token(mask, token);
    path.resize(depth + 1);
    path.push_back(std::move(level));
    return true;
  });
}

}  // namespace tokenmill::grammar
