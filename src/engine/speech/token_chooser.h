#pragma once

#include <span>

#include "engine/distribution.h"
#include "engine/speech/speech_tokens.h"

namespace tokenmill {

/// Whisper's rules for the next token. It holds scratch memory only.
class TokenChooser {
 public:
  struct Context {
    std::span<const TokenId> output;  ///< The window's, so far.
    bool timestamps;
    float temperature;
    DrawNoise noise;
  };

  /// `tokens` must outlive it.
  explicit TokenChooser(const SpeechTokens& tokens)
      : tokens_(tokens), distribution_(tokens.vocab_size) {}

  /// Overwrites the logits that the rules forbid. The logprob is among the rest, at temperature 1.
  TokenLogprob choose(std::span<float> logits, const Context& context);

  // Both read the logits that follow the start token.
  float no_speech_probability(std::span<const float> logits);
  TokenId language(std::span<const float> logits) const;

 private:
  void order_timestamps(std::span<float> logits, std::span<const TokenId> output) const;
  bool timestamps_outweigh_text(std::span<const float> logits) const;
  float logprob(TokenId token) const;

  const SpeechTokens& tokens_;
  Distribution distribution_;
};

}  // namespace tokenmill
