#include "engine/speculation/draft_scorer.h"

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

int regime_of(const DraftQuery& query) {
  return regime_of(!is_greedy(query.job->params()), query.named->asked_model);
}

/// Adds the features that do not depend on who named a candidate.
void describe_candidates(const DraftQuery& query) {
  const Job& job = *query.job;
  DraftState& state = query.job->draft_state();
  for (; state.seen_count < job.known(); ++state.seen_count) {
    state.seen[job.tokens[state.seen_count] % state.seen.size()] = true;
  }
  const DrawNoise noise = job.draw_context(static_cast<int>(job.tokens.size())).noise();
  const float noisiness = is_greedy(job.params()) ? 0 : std::min(job.params().temperature, 1.0F);
  const TokenId last = job.tokens.back();
  for (auto& [token, probability, features] : query.named->candidates()) {
    features[feature::kNamed] = 1;
    if (noisiness > 0) {
      features[feature::kNoise] = -noisiness * std::log(static_cast<float>(noise.delay(token)));
    }
    features[feature::kSeen] = state.seen[token % state.seen.size()] ? 1 : 0;
    features[feature::kRepeatsLast] = token == last ? 1 : 0;
    features[feature::kCommon] = commonness(token);
    features[feature::kCommonAfterCommon] = commonness(token) * commonness(last);
  }
}

}  // namespace

DraftScorer::DraftScorer(bool recycling) {
  for (const bool sampled : {false, true}) {
    for (const bool with_draft_model : {false, true}) {
      starting_[regime_of(sampled, with_draft_model)] =
          starting_weights(recycling, sampled, with_draft_model);
    }
  }
  learned_.assign(kLearnedScopes, {0, starting_});
}

Guess DraftScorer::score(const DraftQuery& query) const {
  constexpr float kLargestScore = 30;
  const Job& job = *query.job;
  const uint64_t scope = job.draft_state().scope;
  const Learned& learned = learned_[scope % kLearnedScopes];
  Features weights = (learned.scope == scope ? learned.weights : starting_)[regime_of(query)];
  for (int i = 0; i < feature::kCount; ++i) weights[i] += job.draft_state().own_weights[i];
  describe_candidates(query);

  float total = 1;
  for (CandidateSet::Candidate& candidate : query.named->candidates()) {
    float score = 0;
    for (int i = 0; i < feature::kCount; ++i) score += weights[i] * candidate.features[i];
    candidate.probability = std::exp(std::min(score, kLargestScore));
    total += candidate.probability;
  }
  Guess best;
  for (CandidateSet::Candidate& candidate : query.named->candidates()) {
    candidate.probability /= total;
    if (candidate.probability > best.probability) best = {candidate.token, candidate.probability};
  }
  return best;
}

void DraftScorer::learn(const DraftQuery& query, TokenId token) {
  Features gradient{};
  for (const CandidateSet::Candidate& candidate : query.named->candidates()) {
    const float error = (candidate.token == token ? 1.0F : 0.0F) - candidate.probability;
    for (int i = 0; i < feature::kCount; ++i) gradient[i] += error * candidate.features[i];
  }
  const auto follow = [&](Features& weights, float rate) {
    for (int i = 0; i < feature::kCount; ++i) {
      weights[i] = std::clamp(weights[i] + rate * gradient[i], -kLargestWeight, kLargestWeight);
    }
  };
  const uint64_t scope = query.job->draft_state().scope;
  Learned& learned = learned_[scope % kLearnedScopes];
  if (learned.scope != scope) learned = {scope, starting_};
  follow(learned.weights[regime_of(query)], kSharedRate);
  follow(query.job->draft_state().own_weights, kOwnRate);
}

}  // namespace tokenmill
