#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/speech/segments.h"
#include "engine/speech/transcription.h"
#include "engine/speech/voice_activity.h"
#include "engine/speech/window_decoder.h"

namespace tokenmill {

/// What a window's tokens say: its text, segments and words, less what was invented for silence.
class WindowTranscript {
 public:
  struct Sound {
    int64_t seek;
    int frames;
    VoiceActivity activity;
  };

  /// `special` and `tokenizer` must outlive it. With a trace, segments have words.
  WindowTranscript(Sound sound, WindowDecoder::Settings settings, bool keeps_unfinished,
                   std::optional<AttentionTrace> trace, const SpeechTokens& special,
                   const Tokenizer& tokenizer);

  const Sound& sound() const { return sound_; }
  WindowDecoder& decoder() { return decoder_; }
  AttentionTrace* trace() { return trace_ ? &*trace_ : nullptr; }

  /// Whether it is known to hold speech. Until it is done, false may still turn true.
  bool has_speech() const;

  /// The text that has become certain since the last call.
  std::string take_text();

  // For a window that is done.
  std::vector<SpeechSegment> segments() const;
  /// Where the next window starts.
  int frames_covered() const;

 private:
  WindowSegments split_output() const;
  std::vector<SegmentSpan> kept_spans() const;
  bool is_heard(const SegmentSpan& span) const;
  std::string text_of(const SegmentSpan& span) const;
  double seconds_at(int frame) const;
  double start_seconds(int start, int end, int least_silence) const;
  double end_seconds(int start, int end, int least_silence) const;
  std::vector<SpeechWord> words_of(const SegmentSpan& span, std::span<const int> token_ends) const;

  Sound sound_;
  WindowDecoder decoder_;
  bool keeps_unfinished_;
  std::optional<AttentionTrace> trace_;
  const SpeechTokens& special_;
  const Tokenizer& tokenizer_;
  size_t taken_bytes_ = 0;
};

}  // namespace tokenmill
