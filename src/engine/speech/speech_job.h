#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/speech/speech_channel.h"
#include "engine/speech/window_transcript.h"
#include "model/whisper/window_layout.h"

namespace tokenmill {

/// One request's way through its recording, a window at a time: each starts where the last one's
/// finished segments end. Only the engine's thread uses it.
class SpeechJob {
 public:
  /// Throws UsageError for what the model cannot do. `special` and `tokenizer` must outlive it.
  SpeechJob(SpeechRequest request, const SpeechTokens& special, const Tokenizer& tokenizer,
            std::shared_ptr<SpeechChannel> channel);

  uint64_t tenant() const { return request_.tenant; }
  bool is_over() const { return update_.finish || channel_->cancelled(); }

  /// Whether it can go on: its next window's frames have come.
  bool is_ready() const { return channel_->has_window(); }

  /// Gives the next window's features for the encoder. Or it passes over silence, which may finish
  /// the job, and gives none.
  std::vector<float> open_window(const ModelConfig& decoder);

  bool has_open_window() const { return open_.has_value(); }
  WindowLayout layout() const;
  /// Null unless the request wants word times.
  AttentionTrace* trace() { return open_->trace(); }
  WindowDecoder& decoder() { return open_->decoder(); }

  /// After a step: posts the text that is now certain, and closes a window that is done.
  void report();

  void finish(FinishReason reason, std::string error = {});

 private:
  void check_request() const;
  bool skip_silence(const AudioWindow& window, int silent_frames);
  void close_window();

  SpeechRequest request_;
  const SpeechTokens& special_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<SpeechChannel> channel_;
  std::vector<TokenId> prompt_;
  std::optional<TokenId> language_;
  int windows_ = 0;  ///< Decoded so far.
  SpeechUpdate update_;
  std::optional<WindowTranscript> open_;
  bool is_last_window_ = false;
};

}  // namespace tokenmill
