#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "engine/options.h"
#include "tools/eval/statistics.h"

namespace tokenmill {

struct EvaluationOptions {
  std::filesystem::path text;
  std::string reference;  ///< A model, or empty.
  std::optional<int> max_tokens;
};

struct Evaluation {
  struct Comparison {
    Measurement reference_perplexity;
    Measurement kl_divergence;
    Measurement kl_divergence_p99;
    Measurement top1_agreement;
  };

  int64_t scored_tokens;
  int window;
  Measurement perplexity;
  std::optional<Comparison> comparison;
};

/// Runs the text through the model, and through the reference if there is one, in windows that do
/// not overlap. Shows its progress on standard error.
Evaluation evaluate_model(const RuntimeOptions& runtime, const EvaluationOptions& options);

}  // namespace tokenmill
