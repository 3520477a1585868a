#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "engine/speech/transcription.h"
#include "service/call.h"

namespace tokenmill {

class Service;

inline constexpr double kMaxRecordingSeconds = 10 * 3600;
/// What a recording counts as in rates and metrics: the rows of Whisper's encoder.
inline constexpr int kTokensPerAudioSecond = 50;

struct TranscriptionRequest {
  std::optional<std::string> model;
  std::string file;  ///< As it was recorded, in any format that media/audio reads.
  SpeechRequest speech;
};

/// What is new in a transcript.
struct TranscriptEvent {
  std::string text;  ///< Joined, these equal the segments' joined texts.
  std::vector<SpeechSegment> segments;
  bool last = false;

  // Totals, which are final in the last event.
  std::string language;  ///< A code. Empty for silence, unless the request named one.
  double seconds = 0;
  int64_t input_tokens = 0;
  int64_t output_tokens = 0;
};

/// Checks and starts a request, or throws. The recording is decoded on the call's queues, a little
/// ahead of the model. `call` is owned by a shared_ptr.
StreamPtr<TranscriptEvent> start_transcription(Service& service, TranscriptionRequest request,
                                               Call& call);

}  // namespace tokenmill
