#include "engine/speculation/guided_guess.h"

#include <algorithm>

#include "engine/guide.h"

namespace tokenmill {

Guess guided_guess(const Poll& poll, const Mixer& mixer) {
  // Forced text is certain, but the model may cut it into other tokens.
  constexpr float kUsualCut = 0.85F;
  constexpr float kConvincing = 0.5F;

  Guide& guide = *poll.job->guide();
  poll.ballot->keep_if([&](TokenId token) { return guide.allows(poll.depth, token); });
  const Guess leader = mixer.tally(poll);
  const std::optional<TokenId> forced = guide.forced_token(poll.depth);
  if (!forced) return leader;
  if (leader.probability < kConvincing) return {*forced, kUsualCut};
  return {leader.token, std::max(leader.probability, kUsualCut)};
}

}  // namespace tokenmill
