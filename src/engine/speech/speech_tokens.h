#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/whisper/attention_trace.h"
#include "text/tokenizer.h"

namespace tokenmill {

/// A timestamp token is this many frames later than the one before it.
inline constexpr int kTimestampFrames = 2;

/// Whisper's special tokens, and what a model's generation settings say about tokens. Text comes
/// first in the vocabulary, then the end token, the other special ones, and the timestamps.
struct SpeechTokens {
  static SpeechTokens read(const std::filesystem::path& folder, const Tokenizer& tokenizer,
                           const WhisperConfig& config);

  bool is_text(TokenId token) const { return token < end; }
  bool is_timestamp(TokenId token) const { return token >= first_timestamp; }
  int frame_of(TokenId timestamp) const { return (timestamp - first_timestamp) * kTimestampFrames; }

  bool is_multilingual() const { return !languages.empty(); }
  TokenId first_language() const { return start + 1; }
  /// Empty for a language that is still to be detected.
  std::string code_of(std::optional<TokenId> language) const {
    if (!is_multilingual()) return "en";
    return language ? languages[*language - first_language()] : "";
  }

  int vocab_size = 0;
  int context = 0;
  TokenId end = 0;
  TokenId start = 0;
  TokenId translate = 0;
  TokenId transcribe = 0;
  TokenId previous = 0;  ///< Opens a prompt.
  TokenId no_speech = 0;
  TokenId no_timestamps = 0;
  TokenId first_timestamp = 0;
  std::vector<std::string> languages;  ///< The codes of the tokens from first_language() on.
  std::string default_language;        ///< That of a model which was tuned for one.
  std::vector<TokenId> suppressed;
  std::vector<TokenId> suppressed_at_first;
  std::optional<int> max_initial_timestamp;
  std::vector<HeadPlace> alignment_heads;  ///< Those whose attention follows the speech.
};

/// A prompt's last tokens, after the one that opens it; none for a blank prompt. It is all text.
std::vector<TokenId> speech_prompt_tokens(std::string_view prompt, const Tokenizer& tokenizer,
                                          const SpeechTokens& tokens);

}  // namespace tokenmill
