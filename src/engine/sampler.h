#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/distribution.h"
#include "engine/generation.h"
#include "engine/request.h"

namespace tokenmill {

/// Reported in place of anything lower, so that a logprob is always a finite number.
inline constexpr float kLeastLogprob = -9999;

inline float finite_logprob(double logprob) {
  return logprob > kLeastLogprob ? static_cast<float>(logprob) : kLeastLogprob;
}

/// What a draw depends on besides the logits and the parameters.
struct DrawContext {
  uint64_t seed = 0;
  int choice = 0;
  std::span<const TokenId> tokens;  ///< The prompt and the output so far.
  int prompt_size = 0;
  std::span<const TokenId> stop_tokens;  ///< Never drawn before `min_tokens`.
  /// If not empty, token t may be drawn only if bit t % 32 of word t / 32 is set.
  std::span<const uint32_t> allowed;

  DrawNoise noise() const { return {seed, choice, tokens.size()}; }
};

inline bool is_greedy(const SamplingParams& params) {
  // Below this, only logits within a few rounding errors of the best could be drawn.
  constexpr float kGreedyTemperature = 1e-6F;
  return params.temperature < kGreedyTemperature || params.top_k == 1;
}

struct Guess {
  TokenId token = 0;
  float probability = 0;  ///< Zero marks an unused entry.
};

/// The likeliest tokens of a position, in falling order.
using Favourites = std::array<Guess, 24>;

/// Chooses and scores tokens. It holds scratch memory only, so a result depends on the arguments
/// alone. One thread at a time may use it, and only construction allocates.
class Sampler {
 public:
  explicit Sampler(int vocab_size);

  /// Applies bias, penalties, the mask, temperature, min-p, top-k and top-p, and draws.
  /// Tokens with equal logits pass or fail a filter together. `favourites`, if given, receives
  /// the best tokens after bias, penalties and the mask, at temperature 1.
  TokenId sample(std::span<const float> logits, const SamplingParams& params,
                 const DrawContext& context, Favourites* favourites = nullptr);

  /// Fills in the logprob and rank of `scored.token`, and as many alternatives as `scored.top` has.
  void score(std::span<const float> logits, ScoredToken& scored);

 private:
  std::span<const float> adjust(std::span<const float> logits, const SamplingParams& params,
                                const DrawContext& context);
  void list_favourites(Favourites& favourites);
  void penalise(const SamplingParams& params, const DrawContext& context);

  Distribution distribution_;
  std::vector<float> adjusted_;
  std::vector<int> counts_;  ///< By token; all zero between calls.
};

}  // namespace tokenmill
