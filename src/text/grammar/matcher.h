#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/token.h"
#include "text/grammar/budget.h"

namespace tokenmill {

class Grammar;
namespace grammar {
struct Tables;
}

/// Follows one output through a grammar. Its const methods may be called concurrently. Any method
/// throws UsageError if the grammar needs too much work.
class Matcher {
 public:
  /// Where an output stands, or would after some more tokens. accept() invalidates every one.
  using Place = int32_t;

  /// An output earns steps of work with each token, and may save up some. So however many masks and
  /// drafts are asked for, it holds up the others in its batch only so long.
  static constexpr size_t kStepsPerToken = 200'000;
  static constexpr size_t kMostSavedSteps = 4'000'000;

  explicit Matcher(std::shared_ptr<const Grammar> grammar);

  Place place() const { return place_; }

  /// Empty if the token may not come there.
  std::optional<Place> after(Place place, TokenId token) const;

  /// Whether the output may end there.
  bool is_complete(Place place) const;

  /// Sets `mask` to a bit for each token of the vocabulary: whether it may come there.
  void fill_mask(Place place, std::vector<uint32_t>& mask) const;

  /// If only one text may follow, the token that a tokenizer would most likely start it with.
  std::optional<TokenId> forced_token(Place place) const;

  /// Moves on by a token. False, with no change, if it may not come.
  bool accept(TokenId token);

 private:
  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<grammar::Tables> tables_;
  mutable grammar::Budget budget_{kMostSavedSteps};  ///< Guarded by the tables' lock.
  Place place_ = 0;
};

}  // namespace tokenmill
