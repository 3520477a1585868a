#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/speech/segments.h"
#include "engine/speech/speech_channel.h"
#include "engine/speech/voice_activity.h"
#include "engine/speech/window_decoder.h"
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
  std::vector<float> open_window();

  bool has_open_window() const { return decoder_.has_value(); }
  WindowLayout layout() const;
  WindowDecoder& decoder() { return *decoder_; }

  /// After a step: posts the text that is now certain, and closes a window that is done.
  void report();

  void finish(FinishReason reason, std::string error = {});

 private:
  void check_request() const;
  bool skip_silence();
  bool may_be_silence() const;
  bool is_silence() const;
  bool is_heard(const SegmentSpan& span) const;
  WindowSegments split_output() const;
  std::string text_of(const SegmentSpan& span) const;
  void close_window(const WindowSegments& split, const std::vector<SegmentSpan>& kept);
  void advance(int frames);

  SpeechRequest request_;
  const SpeechTokens& special_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<SpeechChannel> channel_;
  std::vector<TokenId> prompt_;
  std::optional<TokenId> language_;
  int windows_ = 0;  ///< Decoded so far.
  SpeechUpdate update_;

  // Of the open window.
  AudioWindow window_;
  std::optional<VoiceActivity> activity_;
  std::optional<WindowDecoder> decoder_;
  size_t posted_bytes_ = 0;
};

}  // namespace tokenmill
