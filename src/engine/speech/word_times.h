#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/speech/speech_tokens.h"
#include "model/whisper/attention_trace.h"

namespace tokenmill {

/// The frame at which each of `count` tokens ends. It follows the alignment heads' attention
/// through the window's `frames` by dynamic time warping, as transformers does.
std::vector<int> token_end_frames(const AttentionTrace& trace, int first_position, int count,
                                  int frames);

struct WordSpan {
  std::string text;
  int first_token = 0;
  int last_token = 0;  ///< Not counting punctuation, which often spans the pause after it.
};

/// Spaces part the words, or in a language that writes none, tokens of whole characters do.
/// Punctuation stays with its word.
std::vector<WordSpan> split_words(std::span<const TokenId> tokens, std::string_view language,
                                  const SpeechTokens& special, const Tokenizer& tokenizer);

}  // namespace tokenmill
