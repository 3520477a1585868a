#include "engine/speculation/mixer.h"

#include <algorithm>
#include <cmath>

#include "engine/speculation/starting_weights.h"

namespace tokenmill {
namespace {

// A sequence adapts quickly to its own text, and those of a scope slowly to the model.
constexpr float kSharedRate = 0.01F;
constexpr float kOwnRate = 0.03F;
constexpr float kLargestWeight = 10;

constexpr size_t kLearnedScopes = 1024;

int regime_of(bool sampled, bool with_draft_model) {
  return (sampled ? 2 : 0) + (with_draft_model ? 1 : 0);
}

int regime_of(const Poll& poll) {
  return regime_of(!is_greedy(poll.job->params()), poll.ballot->asked_model);
}

/// Adds the clues that do not depend on who named a candidate.
void describe_candidates(const Poll& poll) {
  const Job& job = *poll.job;
  DraftState& state = poll.job->draft_state();
  for (; state.seen_count < job.known(); ++state.seen_count) {
    state.seen[job.tokens[state.seen_count] % state.seen.size()] = true;
  }
  const DrawNoise noise = job.draw_context(static_cast<int>(job.tokens.size())).noise();
  const float noisiness = is_greedy(job.params()) ? 0 : std::min(job.params().temperature, 1.0F);
  const TokenId last = job.tokens.back();
  for (auto& [token, probability, clues] : poll.ballot->candidates()) {
    clues[clue::kNamed] = 1;
    if (noisiness > 0) {
      clues[clue::kNoise] = -noisiness * std::log(static_cast<float>(noise.delay(token)));
    }
    clues[clue::kSeen] = state.seen[token % state.seen.size()] ? 1 : 0;
    clues[clue::kRepeatsLast] = token == last ? 1 : 0;
    clues[clue::kCommon] = commonness(token);
    clues[clue::kCommonAfterCommon] = commonness(token) * commonness(last);
  }
}

}  // namespace

Mixer::Mixer(bool recycling) {
  for (const bool sampled : {false, true}) {
    for (const bool with_draft_model : {false, true}) {
      starting_[regime_of(sampled, with_draft_model)] =
          starting_weights(recycling, sampled, with_draft_model);
    }
  }
  learned_.assign(kLearnedScopes, {0, starting_});
}

Guess Mixer::tally(const Poll& poll) const {
  constexpr float kLargestScore = 30;
  const Job& job = *poll.job;
  const uint64_t scope = job.draft_state().scope;
  const Learned& learned = learned_[scope % kLearnedScopes];
  Clues weights = (learned.scope == scope ? learned.weights : starting_)[regime_of(poll)];
  for (int i = 0; i < clue::kCount; ++i) weights[i] += job.draft_state().own_weights[i];
  describe_candidates(poll);

  float total = 1;
  for (Ballot::Candidate& candidate : poll.ballot->candidates()) {
    float score = 0;
    for (int i = 0; i < clue::kCount; ++i) score += weights[i] * candidate.clues[i];
    candidate.probability = std::exp(std::min(score, kLargestScore));
    total += candidate.probability;
  }
  Guess best;
  for (Ballot::Candidate& candidate : poll.ballot->candidates()) {
    candidate.probability /= total;
    if (candidate.probability > best.probability) best = {candidate.token, candidate.probability};
  }
  return best;
}

void Mixer::learn(const Poll& poll, TokenId token) {
  Clues gradient{};
  for (const Ballot::Candidate& candidate : poll.ballot->candidates()) {
    const float error = (candidate.token == token ? 1.0F : 0.0F) - candidate.probability;
    for (int i = 0; i < clue::kCount; ++i) gradient[i] += error * candidate.clues[i];
  }
  const auto follow = [&](Clues& weights, float rate) {
    for (int i = 0; i < clue::kCount; ++i) {
      weights[i] = std::clamp(weights[i] + rate * gradient[i], -kLargestWeight, kLargestWeight);
    }
  };
  const uint64_t scope = poll.job->draft_state().scope;
  Learned& learned = learned_[scope % kLearnedScopes];
  if (learned.scope != scope) learned = {scope, starting_};
  follow(learned.weights[regime_of(poll)], kSharedRate);
  follow(poll.job->draft_state().own_weights, kOwnRate);
}

}  // namespace tokenmill
