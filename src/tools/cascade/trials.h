#pragma once

#include <optional>
#include <span>
#include <vector>

#include "engine/generation.h"
#include "tools/bench/prompts.h"

namespace tokenmill {

class Runtime;

/// A model's greedy answer to one prompt, alone on its engine.
struct TimedAnswer {
  std::vector<ScoredToken> tokens;
  std::vector<double> seconds;  ///< From the request to each token. Never empty.
};

/// Both models' answers to one prompt, from which the outcome at any threshold follows.
struct CascadeTrial {
  std::optional<TimedAnswer> small;  ///< Empty if the small model cannot take the prompt.
  TimedAnswer large;
  bool same_text = false;
  /// The share of the small model's answer that the large one, reading it, would have chosen too.
  double token_agreement = 0;
};

/// Runs the prompts one at a time. Those that the large model refuses are skipped with a warning.
std::vector<CascadeTrial> run_cascade_trials(Runtime& small, Runtime& large,
                                             std::span<const LoadPrompt> prompts, int max_tokens);

}  // namespace tokenmill
