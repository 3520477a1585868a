#include "text/grammar/matcher.h"

#include <string>
#include <utility>

#include "text/grammar/grammar.h"
#include "text/grammar/tables.h"
#include "text/grammar/token_index.h"

namespace tokenmill {

Matcher::Matcher(std::shared_ptr<const Grammar> grammar)
    : grammar_(std::move(grammar)), tables_(grammar_->tables()) {
  const grammar::Tables::Lock lock(*tables_, budget_);
  place_ = tables_->automaton.start();
}

std::optional<Matcher::Place> Matcher::after(Place place, TokenId token) const {
  const std::string_view text = grammar_->tokens_->text(token);
  if (text.empty()) return std::nullopt;
  const grammar::Tables::Lock lock(*tables_, budget_);
  const Place next = tables_->automaton.next(place, text);
  return next == grammar::kNoMatch ? std::nullopt : std::optional(next);
}

bool Matcher::is_complete(Place place) const {
  const grammar::Tables::Lock lock(*tables_, budget_);
  return tables_->automaton.is_complete(place);
}

void Matcher::fill_mask(Place place, std::vector<uint32_t>& mask) const {
  const grammar::Tables::Lock lock(*tables_, budget_);
  if (const auto known = tables_->masks.find(place); known != tables_->masks.end()) {
    mask = known->second;
    return;
  }
  mask.resize(grammar_->tokens_->mask_words());
  grammar_->tokens_->fill_mask(tables_->automaton, place, mask);
  tables_->masks.emplace(place, mask);
  tables_->mask_bytes += mask.size() * sizeof(uint32_t);
}

std::optional<TokenId> Matcher::forced_token(Place place) const {
  constexpr size_t kLookAhead = 32;
  const grammar::Tables::Lock lock(*tables_, budget_);
  grammar::Automaton& automaton = tables_->automaton;
  std::string forced;
  while (forced.size() < kLookAhead && !automaton.is_complete(place)) {
    const int byte = automaton.only_byte(place);
    if (byte < 0) break;
    forced += static_cast<char>(byte);
    place = automaton.next(place, static_cast<uint8_t>(byte));
  }
  const std::optional<TokenId> token = grammar_->tokens_->longest_prefix(forced);
  // One byte before a choice is seldom a token of its own: a quote joins what comes next.
  if (forced.size() == 1 && !automaton.is_complete(place)) return std::nullopt;
  return token;
}

bool Matcher::accept(TokenId token) {
  const std::optional<Place> next = after(place_, token);
  if (!next) return false;
  place_ = *next;
  budget_.refill(kStepsPerToken);
  if (tables_->bytes <= grammar_->table_bytes_) return true;

  std::shared_ptr<grammar::Tables> fresh = grammar_->tables();
  {
    grammar::Budget unused(0);
    // Always the older tables first, as there is no way back to them.
    const grammar::Tables::Lock old_lock(*tables_, unused);
    const grammar::Tables::Lock new_lock(*fresh, budget_);
    place_ = fresh->automaton.adopt(tables_->automaton, place_);
  }
  tables_ = std::move(fresh);
  return true;
}

}  // namespace tokenmill
