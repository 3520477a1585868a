// When a cascade's small model may answer. The server and the threshold sweep share it.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "engine/generation.h"

namespace tokenmill {

inline constexpr int kDefaultOpeningTokens = 8;
inline constexpr int kMaxOpeningTokens = 1024;

enum class CascadeOutcome : uint8_t {
  confident,
  unsure,
  unfit,  ///< The small model cannot take the request.
};
inline constexpr std::array kCascadeOutcomeNames = {"confident", "unsure", "unfit"};

/// Judges by the two models' limits on the output. A default limit shrinks to fit the context,
/// which would let the small model cut short what the large one has room for.
inline bool small_model_has_room(int small_limit, int large_limit) {
  constexpr int kAmpleTokens = 256;
  return small_limit >= std::clamp(large_limit, 1, kAmpleTokens);
}

/// The geometric mean, over an output's first tokens, of the likeliest token's probability. Unlike
/// the sampled token's, it says what the model knew, not how lucky the draw was.
class OpeningConfidence {
 public:
  explicit OpeningConfidence(int opening_tokens) : length_(opening_tokens) {}

  /// `token` must come with an alternative. Those after the opening are ignored.
  void add(const ScoredToken& token) {
    if (settled()) return;
    sum_ += token.top.empty() ? token.logprob : token.top.front().logprob;
    ++count_;
  }

  /// The output has ended, perhaps within the opening.
  void end() { length_ = count_; }

  bool settled() const { return count_ == length_; }

  /// Whether the confidence will be under `threshold` whatever follows. Later tokens can only lower
  /// the sum, so the verdict does not depend on when it is asked for.
  bool under(double threshold) const { return count_ > 0 && sum_ / length_ < std::log(threshold); }

 private:
  int length_;
  int count_ = 0;
  double sum_ = 0;
};

}  // namespace tokenmill
