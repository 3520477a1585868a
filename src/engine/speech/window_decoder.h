#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "engine/speech/token_chooser.h"

namespace tokenmill {

/// The tokens of one window as they are decoded: which rows the model must compute next, and what
/// follows from their logits.
class WindowDecoder {
 public:
  struct Settings {
    std::vector<TokenId> prompt;
    std::optional<TokenId> language;  ///< Detected if it is empty and the model has several.
    bool translate = false;
    bool timestamps = true;
    std::vector<TokenId> prefix;
    std::vector<TokenId> draft;
    std::optional<int> max_tokens;
    float temperature = 0;
    uint64_t seed = 0;
    int window = 0;  ///< Keys the random draws, with the seed and the position.
    int frames = 0;  ///< Of sound.
  };

  /// `special` must outlive it. The prompt and the prefix must leave room in the context.
  WindowDecoder(const SpeechTokens& special, Settings settings);

  /// The rows of the next step, valid until the next call.
  DecoderRows next_rows();

  /// Whether the logits at one of that step's logit positions are still of use.
  bool wants(int position) const;
  /// Takes those that it wants, in order.
  void consume(int position, std::span<float> logits, TokenChooser& chooser);

  bool is_done() const { return is_done_; }
  bool has_timestamps() const { return settings_.timestamps; }
  std::optional<TokenId> language() const { return settings_.language; }
  int prompt_size() const { return output_start_; }
  /// The output's tokens that the model has read: all but one that reached the limit.
  int computed_output() const { return std::min(computed_, size()) - output_start_; }
  int prefix_size() const { return static_cast<int>(settings_.prefix.size()); }

  /// With the prefix, and without the end token.
  std::span<const TokenId> output() const { return std::span(tokens_).subspan(output_start_); }
  const std::vector<float>& logprobs() const { return logprobs_; }
  /// How much of the output is sure to stay: the rest may turn out to be a loop, and be cut.
  int settled() const { return static_cast<int>(output().size()) - (is_done_ ? 0 : repeated_); }

  /// Of the chosen tokens, with the end token.
  float average_logprob() const { return chosen_ > 0 ? logprob_sum_ / chosen_ : 0; }
  float no_speech_probability() const { return no_speech_.value_or(1); }

 private:
  bool is_detecting() const { return special_.is_multilingual() && !settings_.language; }
  int size() const { return static_cast<int>(tokens_.size()); }
  void write_prompt();
  std::span<const TokenId> expected_tokens() const;
  void append(TokenLogprob choice);
  void cut_loop();

  const SpeechTokens& special_;
  Settings settings_;
  std::vector<TokenId> tokens_;
  std::vector<float> logprobs_;
  int start_position_ = 0;  ///< Of the start token.
  int output_start_ = 0;
  int limit_ = 0;
  int computed_ = 0;  ///< The tokens whose keys and values are stored.
  std::vector<TokenId> step_tokens_;
  std::vector<int> step_logits_;
  int step_start_ = 0;
  std::optional<float> no_speech_;
  float logprob_sum_ = 0;
  int chosen_ = 0;
  /// For each period, how many of the last tokens equal those that far before them.
  std::vector<int> runs_;
  int repeated_ = 0;  ///< The longest of those runs.
  bool is_done_ = false;
};

}  // namespace tokenmill
