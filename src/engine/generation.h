#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/token.h"
#include "engine/draft_counts.h"

namespace tokenmill {

struct TokenLogprob {
  TokenId token = 0;
  float logprob = 0;  ///< Of the model's own distribution, before penalties and temperature.

  bool operator==(const TokenLogprob&) const = default;
};

/// A token of the prompt or the output. Only `token` and `time` are set unless logprobs were asked.
struct ScoredToken {
  TokenId token = 0;
  float logprob = 0;
  int rank = 0;                   ///< 1 for the likeliest.
  std::vector<TokenLogprob> top;  ///< Likeliest first.
  Instant time;
};

enum class FinishReason : uint8_t { stop, length, cancelled, error };

/// What happened since the last Generation::take().
struct GenerationUpdate {
  /// Prompt tokens 1 to n - 1, all at once and no later than the first output token.
  std::vector<ScoredToken> prompt_scores;
  std::vector<ScoredToken> tokens;     ///< A token that stops the output is included, last.
  std::optional<FinishReason> finish;  ///< Once set, it is set in every later update.
  std::string error;                   ///< The cause, with FinishReason::error.

  // Totals, repeated in every update.
  int cached_tokens = 0;  ///< Prompt tokens that the prefix cache supplied.
  std::optional<Instant> first_scheduled;
  DraftCounts drafts;
};

/// The consumer's end of a running request. The engine never waits for it. Thread-safe.
/// Destroying it cancels the request.
class Generation {
 public:
  virtual ~Generation() = default;

  /// Never blocks; the update may be empty.
  virtual GenerationUpdate take() = 0;

  /// Blocks until there is a token or a finish.
  virtual GenerationUpdate wait() = 0;

  /// Work stops within a step, and what was computed stays in the prefix cache.
  virtual void cancel() = 0;
};

}  // namespace tokenmill
