#include "engine/speculation/draft_scorer.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

namespace tokenmill {
namespace {

// A sequence adapts quickly to its own text, and those of a scope slowly to the model.
constexpr float kSharedRate = 0.01F;
constexpr float kOwnRate = 0.03F;
constexpr float kLargestWeight = 10;

constexpr size_t kLearnedScopes = 1024;

/// A logistic regression on some 3,500 greedy tokens of SmolLM2-1.7B-Instruct's chat answers,
/// rounded, and raised for the long matches that so little text had few of.
Features fitted_weights() {
  Features weights{};
  const auto set = [&](int first, std::initializer_list<float> values) {
    std::copy(values.begin(), values.end(), &weights[first]);
  };
  set(feature::kNamed, {-4.7F});
  set(feature::kSeen, {0.5F});
  set(feature::kRepeatsLast, {-0.3F});
  set(feature::kCommon, {1.3F, -0.7F});
  set(feature::kOwnText, {1.4F, 2.1F, 2.3F, 2.7F, 2.7F, 2.8F, 4.6F});
  set(feature::kOwnText + int{feature::kShare}, {1.2F, 0.6F, 0.9F, -1.9F});
  set(feature::kStoredText, {-0.2F, 0.1F, 0.8F, 0.9F, 1, 1.5F, 3});
  set(feature::kStoredText + int{feature::kShare}, {0, 0, 0.2F, -0.2F});
  set(feature::kNearCopy, {0.7F, 0.9F});
  set(feature::kRecycled, {-0.2F, -0.1F, -0.7F, 2.8F, 3.3F, 3.7F, 1, 1, 0.9F, 0.2F, 0.2F, 0.5F});
  set(feature::kRecycledHere, {-0.7F});
  set(feature::kRunnerUp, {1.6F, 4.9F, -3.2F});
  set(feature::kOverdue, {1.1F});
  set(feature::kForeseen, {2});
  return weights;
}

/// The weights before the model at hand has been seen.
Features starting_weights(bool recycling, bool sampled, bool with_draft_model) {
  Features weights = fitted_weights();
  if (!recycling) {
    // These made up for recycling, which proposes the same tokens.
    weights[feature::kNamed] += 0.7F;
    weights[feature::kOwnText + int{feature::kOutput}] = 0.3F;
    weights[feature::kStoredText + int{feature::kShare}] = 1.2F;
    weights[feature::kStoredText + int{feature::kOutput}] = 1;
  }
  if (sampled) {
    weights[feature::kNamed] -= 0.8F;
    weights[feature::kNoise] = 0.8F;
  }
  if (with_draft_model) {
    // It knows most of what the others do.
    for (float& weight : weights) weight *= 0.35F;
    weights[feature::kNamed] = -4;
    weights[feature::kModelChoice] = 0.5F;
    weights[feature::kModelShare] = 1;
    weights[feature::kModelRootShare] = 4.5F;
  }
  return weights;
}

int regime_of(bool sampled, bool with_draft_model) {
  return (sampled ? 2 : 0) + (with_draft_model ? 1 : 0);
}

int regime_of(const DraftQuery& query) {
  return regime_of(!is_greedy(query.job->params()), query.named->model_choice.has_value());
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
