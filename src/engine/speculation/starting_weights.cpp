#include "engine/speculation/starting_weights.h"

#include <algorithm>
#include <initializer_list>

namespace tokenmill {
namespace {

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

}  // namespace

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

}  // namespace tokenmill
