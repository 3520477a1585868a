#include "engine/speculation/guided_guess.h"

#include <algorithm>

#include "engine/guide.h"

namespace tokenmill {

Guess guided_guess(const DraftQuery& query, const DraftScorer& scorer) {
  // Forced text is certain, but the model may cut it into other tokens.
  constexpr float kUsualCut = 0.85F;
  constexpr float kConvincing = 0.5F;

  Guide& guide = *query.job->guide();
  query.named->keep_if([&](TokenId token) { return guide.allows(query.depth, token); });
  const Guess leader = scorer.score(query);
  const std::optional<TokenId> forced = guide.forced_token(query.depth);
  if (!forced) return leader;
  if (leader.probability < kConvincing) return {*forced, kUsualCut};
  return {leader.token, std::max(leader.probability, kUsualCut)};
}

}  // namespace tokenmill
