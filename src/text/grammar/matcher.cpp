#include "text/grammar/matcher.h"

#include <string>
#include <utility>

#include "text/grammar/grammar.h"
#include "text/grammar/tables.h"
#include "text/grammar/token_index.h"

namespace tokenmill {

/// Charges a matcher for what the shared automaton does meanwhile.
class Matcher::Charge {
 public:
  explicit Charge(const Matcher& matcher)
      : automaton(matcher.tables_->automaton()),
        budget_(matcher.allowance_ != nullptr ? *matcher.allowance_ : matcher.budget_) {
    automaton.budget() = budget_;
  }
  Charge(const Charge&) = delete;
  Charge& operator=(const Charge&) = delete;
  ~Charge() { budget_ = automaton.budget(); }

  grammar::Automaton& automaton;

 private:
  grammar::Budget& budget_;
};

Matcher::Matcher(std::shared_ptr<grammar::Tables> tables) : tables_(std::move(tables)) {
  place_.state = Charge(*this).automaton.start();
  tables_->pin(place_.state);
}

Matcher::Matcher(const std::shared_ptr<const Grammar>& grammar)
    : Matcher(std::make_shared<grammar::Tables>(*grammar)) {}

Matcher::~Matcher() {
  tables_->unpin(place_.state);
}

std::optional<Matcher::Place> Matcher::after(const Place& place, TokenId token) const {
  const std::string_view text = tables_->grammar().tokens().text(token);
  const Charge charge(*this);
  Place next = place;
  if (text.empty() || !grammar::RepeatCheck(charge.automaton, entries_).advance(next, text))
    return {};
  return next;
}

bool Matcher::is_complete(const Place& place) const {
  return tables_->automaton().is_complete(place.state);
}

void Matcher::fill_mask(const Place& place, std::vector<uint32_t>& mask) const {
  const Charge charge(*this);
  mask = tables_->mask(place.state);
  // What follows is not kept, so an interruption would lose it.
  charge.automaton.budget().end_slice();
  grammar::RepeatCheck(charge.automaton, entries_).narrow(place, tables_->grammar().tokens(), mask);
}

std::optional<TokenId> Matcher::forced_token(const Place& place) const {
  constexpr size_t kLookAhead = 32;
  const Charge charge(*this);
  grammar::Automaton& automaton = charge.automaton;
  grammar::State state = place.state;
  std::string forced;
  while (forced.size() < kLookAhead && !automaton.is_complete(state)) {
    const int byte = automaton.only_byte(state);
    if (byte < 0) break;
    forced += static_cast<char>(byte);
    state = automaton.next(state, static_cast<uint8_t>(byte));
  }
  // One byte before a choice is seldom a token of its own: a quote joins what comes next.
  if (forced.size() == 1 && !automaton.is_complete(state)) return std::nullopt;
  return tables_->grammar().tokens().longest_prefix(forced);
}

bool Matcher::accept(TokenId token) {
  std::optional<Place> next = after(place_, token);
  if (!next) return false;
  place_ = std::move(*next);
  entries_.commit(place_.entries);
  budget_.refill(kStepsPerToken);
  return true;
}

}  // namespace tokenmill
