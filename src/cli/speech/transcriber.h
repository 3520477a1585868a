#pragma once

#include <functional>
#include <span>
#include <vector>

#include "api/audio/transcript_writer.h"
#include "engine/speech/speech_runtime.h"

namespace tokenmill {

class SampleReader;

/// Prints a transcript on standard output as it comes.
class Transcriber {
 public:
  /// Appends about so many samples. False after the last.
  using Source = std::function<bool(std::vector<float>& samples, size_t count)>;

  /// Throws UsageError for a request that the model cannot take.
  Transcriber(SpeechRuntime& runtime, SpeechRequest request, TranscriptFormat format);

  void print_recording(const Source& source);

  /// Until the stream ends or SIGINT comes, which is raised again after the last words.
  void print_stream(SampleReader& reader);

 private:
  void print_live(SampleReader& reader);
  SpeechUpdate hear(SpeechRequest request, std::span<const float> samples);
  void print_utterance(TranscriptEvent event);
  void print(const TranscriptEvent& event);

  SpeechRuntime& runtime_;
  SpeechRequest request_;
  TranscriptFormat format_;
  TranscriptWriter writer_;
  bool line_is_open_ = false;
};

}  // namespace tokenmill
