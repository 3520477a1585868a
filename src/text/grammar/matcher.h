#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/token.h"
#include "text/grammar/budget.h"
#include "text/grammar/repeat_check.h"

namespace tokenmill {

class Grammar;
namespace grammar {
class Tables;
}

/// Follows one output through a grammar. Any method throws TooComplex if the grammar needs too much
/// work, or Interrupted at the end of a slice, and the output then stands where it stood.
class Matcher {
 public:
  /// Where an output stands, or would after some more tokens. accept() invalidates every one, as
  /// does compacting the tables.
  using Place = grammar::Place;

  /// An output earns steps of work with each token, and may save up some.
  static constexpr size_t kStepsPerToken = 200'000;
  static constexpr size_t kMostSavedSteps = 4'000'000;

  explicit Matcher(std::shared_ptr<grammar::Tables> tables);
  /// With tables of its own.
  explicit Matcher(const std::shared_ptr<const Grammar>& grammar);
  Matcher(const Matcher&) = delete;
  Matcher& operator=(const Matcher&) = delete;
  ~Matcher();

  /// What the output has earned.
  grammar::Budget& budget() { return budget_; }

  /// While it is not null, work is charged to `allowance` instead.
  void charge_to(grammar::Budget* allowance) { allowance_ = allowance; }

  const Place& place() const { return place_; }

  /// Empty if the token may not come there.
  std::optional<Place> after(const Place& place, TokenId token) const;

  /// Whether the output may end there.
  bool is_complete(const Place& place) const;

  /// Sets `mask` to a bit for each token of the vocabulary: whether it may come there.
  void fill_mask(const Place& place, std::vector<uint32_t>& mask) const;

  /// If only one text may follow, the token that a tokenizer would most likely start it with.
  std::optional<TokenId> forced_token(const Place& place) const;

  /// Moves on by a token. False, with no change, if it may not come.
  bool accept(TokenId token);

 private:
  class Charge;

  std::shared_ptr<grammar::Tables> tables_;
  mutable grammar::Budget budget_{kMostSavedSteps};
  grammar::Budget* allowance_ = nullptr;
  grammar::Entries entries_;
  Place place_;
};

}  // namespace tokenmill
