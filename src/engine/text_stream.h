#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/generation.h"
#include "engine/stop_matcher.h"
#include "text/detokenizer.h"
#include "text/tokenizer.h"

namespace tokenmill {

/// The fields mean what they mean in vLLM.
struct TextOptions {
  std::vector<std::string> stop;
  bool include_stop_str_in_output = false;  ///< Also keeps the text of a token that stops.
  bool skip_special_tokens = true;
  int min_tokens = 0;  ///< No stop string ends the output within this many tokens.
  /// The output continues the prompt's text, as a completion does, so its first space is kept.
  bool continues_prompt = false;
  std::vector<TokenId> kept_tokens;  ///< Special tokens that are never skipped.
};

/// What one GenerationUpdate adds to the output.
struct TextDelta {
  std::string text;  ///< Whole UTF-8 characters; may be empty.
  int tokens = 0;    ///< How many of the update's tokens, from the first, belong to the output.
  std::optional<FinishReason> finish;
};

/// Turns a Generation's updates into text and ends it at a stop string. The text, the token count
/// and the finish reason do not depend on how the tokens were split into updates.
class TextStream {
 public:
  /// `tokenizer` must outlive the stream.
  TextStream(const Tokenizer& tokenizer, const TextOptions& options);

  /// The delta that has `finish` carries all text held back, and later deltas are empty. The engine
  /// knows nothing of stop strings: on a finish, cancel or destroy the Generation.
  TextDelta feed(const GenerationUpdate& update);

  bool finished() const { return finished_; }

  /// Output tokens so far, with the one that stopped the output.
  int token_count() const { return token_count_; }

  /// The stop string that ended the output, if one did.
  const std::optional<std::string>& matched_stop() const { return stops_.match(); }

 private:
  const Tokenizer* tokenizer_;
  bool skip_special_;
  std::vector<TokenId> kept_tokens_;
  Detokenizer detokenizer_;
  StopMatcher stops_;
  bool keep_stop_token_;
  int min_tokens_;
  int token_count_ = 0;
  bool finished_ = false;
};

}  // namespace tokenmill
